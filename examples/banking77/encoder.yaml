# As spec.yaml, with a pretrained encoder beside the n-grams.
source:
  path: {train: train.csv, test: test.csv}
features:
  text: {kind: text, encoder: "hf://sentence-transformers/all-MiniLM-L6-v2"}
labels:
  category: category
