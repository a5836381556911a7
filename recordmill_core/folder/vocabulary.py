"""Vocabulary files, in the two forms that tf.Transform reads."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill_core import arrays, files, records

_RECORDS = ".tfrecord.gz"


def write(tokens: pa.Array, folder: str, name: str) -> str:
    """Writes one token a line or, where a line cannot hold some token, one a record. Returns the file's name."""
    data = arrays.unpack(tokens)[0]
    if not np.isin(data[data < 14], (0, 10, 13)).any():
        lines = pc.binary_join_element_wise(tokens.cast(pa.string()), "", "\n")
        files.write(files.join(folder, name), pa.py_buffer(arrays.unpack(lines)[0]))
        return name
    framed = arrays.unpack(records.frame(tokens))[0]
    files.write(files.join(folder, name + _RECORDS), gzip.compress(framed.tobytes(), mtime=0))
    return name + _RECORDS


def read(path: str) -> pa.Array:
    """Returns a vocabulary file's tokens, in order."""
    data = files.read(path)
    if not path.endswith(_RECORDS):
        return pc.split_pattern(pa.array([data], pa.large_binary()), "\n").flatten()[:-1].cast(pa.string())
    data = gzip.decompress(data)
    return pa.array(records.payloads_of(data, records.offsets_in(data)), pa.string())
