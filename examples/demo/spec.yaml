source: tickets.csv
keep: [ticket]
features:
  message: text
  plan: category
  amount: number
labels:
  topic: category
  urgent: boolean
