# The Free Spoken Digit Dataset, by Zohar Jackson and contributors: a folder of WAV files for each split.
source:
  path: {train: train, test: test}
  path_columns: "{digit}_{speaker}_{take}.wav"
keep: [file]
features:
  content: audio
labels:
  digit: category
