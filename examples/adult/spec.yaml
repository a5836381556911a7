# Census income (Becker and Kohavi, UCI Machine Learning Repository), from the publisher's own files.
source:
  path: {train: adult.data, test: adult.test}
  columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship, race, sex,
            capital_gain, capital_loss, hours_per_week, native_country, income]
  missing: ["?"]
features:
  age: number
  workclass: category
  fnlwgt: number
  education: category
  education_num: number
  marital_status: category
  occupation: category
  relationship: category
  race: category
  sex: category
  capital_gain: number
  capital_loss: number
  hours_per_week: number
  native_country: category
labels:
  income:  # The test file's labels end in a dot.
    kind: boolean
    true_values: [">50K", ">50K."]
    false_values: ["<=50K", "<=50K."]
