source: rows.csv
split: {train: 1}
features:
  code: category
  at: datetime
  parts: {kind: set, lookup: {values: {"1|2": both, "1.0": one}}}
labels:
  y: {kind: category, vocabulary: ["1", "1.0"]}
