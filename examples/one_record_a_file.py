"""One record a file, with lists of any length and values in the file's name, read in both ways."""

import tempfile

import sample_data

import recordmill

with tempfile.TemporaryDirectory() as folder:
    sample_data.takes(folder)  # Writes takes/ann_0.tfrecord and so on, with the lists `pitch` and `volume`.
    source = {"path": f"{folder}/takes", "path_columns": "{speaker}_{take}.tfrecord"}
    age = {"kind": "number", "column": "speaker", "lookup": {"values": {"ann": 34, "bo": 61}, "default": 40}}
    common = {"split": {"train": 1}, "keep": ["speaker", "take"]}

    spec = {"source": source, "features": {"pitch": "sequence", "age": age}, **common}
    recordmill.prepare(spec, f"{folder}/as_sequences")
    sequences = recordmill.read(f"{folder}/as_sequences", "train")

    spec = {
        "source": {**source, "explode": True},
        "features": {"pitch": "number", "volume": "number", "age": age},
        **common,
    }
    recordmill.prepare(spec, f"{folder}/as_rows")
    rows = recordmill.read(f"{folder}/as_rows", "train")
    print(sequences.head(3), rows.head(5), sep="\n\n")
