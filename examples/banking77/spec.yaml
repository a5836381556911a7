# Banking77 (Casanueva et al. 2020, PolyAI): customers' questions and 77 intents. The files are sorted by label.
source:
  path: {train: train.csv, test: test.csv}
features:
  text: text
labels:
  category: category
