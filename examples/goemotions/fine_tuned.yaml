# As spec.yaml, with a pretrained encoder that is trained further.
source:
  path: {train: train.tsv, eval: dev.tsv, test: test.tsv}
  columns: [text, emotions, id]
keep: [id]
features:
  text: {kind: text, encoder: "hf://sentence-transformers/all-MiniLM-L6-v2"}
labels:
  emotions: {kind: set, separator: ",", vocabulary: emotions.txt, indexed: true}
train:
  fine_tune: true
