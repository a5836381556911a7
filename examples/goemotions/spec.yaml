# GoEmotions (Demszky et al. 2020): Reddit comments, each labelled by their raters with any of 28 emotions.
source:
  path: {train: train.tsv, eval: dev.tsv, test: test.tsv}
  columns: [text, emotions, id]
keep: [id]
features:
  text: text
labels:
  emotions: {kind: set, separator: ",", vocabulary: emotions.txt, indexed: true}
