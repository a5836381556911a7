"""One hash table for every vocabulary, label map and lookup, so that the graph's size does not grow with them."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from beam_pipeline import arrays, files, records
from beam_pipeline.folder.manifest import FIRST_ID, MISSING_ID, UNKNOWN_ID

_KEYS, _IDS = "recordmill.keys", "recordmill.ids"


class Entries(NamedTuple):
    """One slot of the table."""

    tokens: pa.Array
    """In the order of their ids."""
    blanks: Sequence[str]
    """Beside empty text, the tokens that mean missing."""


def prefix(slot: int) -> str:
    return f"{slot}:"


def write_assets(slots: Sequence[Entries], folder: str) -> None:
    """Writes the keys and their ids as serialized tensors, which hold any bytes and load with no parsing in Python."""
    keys, ids = [pa.array([""])], [np.array([UNKNOWN_ID])]  # TensorFlow refuses to fill a table with nothing.
    for slot, (tokens, markers) in enumerate(slots):
        blanks = pa.array(dict.fromkeys(["", *markers]), pa.string())
        is_token = ~arrays.mask(pc.is_in(tokens, blanks))
        keys.append(pc.binary_join_element_wise(prefix(slot), pa.concat_arrays([blanks, tokens.filter(is_token)]), ""))
        ids += [np.full(len(blanks), MISSING_ID), np.flatnonzero(is_token) + FIRST_ID]
    joined = pa.concat_arrays([own.cast(pa.large_string()) for own in keys])
    shape = tf.TensorShape([len(joined)]).as_proto()
    head = TensorProto(dtype=tf.string.as_datatype_enum, tensor_shape=shape).SerializeToString()
    files.write(
        files.join(folder, _KEYS), head + records.delimited(joined, TensorProto.STRING_VAL_FIELD_NUMBER)[0].tobytes()
    )
    files.write(
        files.join(folder, _IDS), tf.make_tensor_proto(np.concatenate(ids).astype(np.int32)).SerializeToString()
    )


class Table(tf.saved_model.experimental.TrackableResource):
    """Unlike TensorFlow's own tables, it is filled only when a saved graph is loaded, not each time one is traced."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.keys, self.ids = (
            self._track_trackable(tf.saved_model.Asset(files.join(folder, name)), name) for name in (_KEYS, _IDS)
        )
        self._shared_name = f"recordmill_{uuid.uuid4().hex}"

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name=self._shared_name)

    def _initialize(self) -> tf.Operation:
        keys = tf.io.parse_tensor(tf.io.read_file(self.keys), tf.string)
        ids = tf.cast(tf.io.parse_tensor(tf.io.read_file(self.ids), tf.int32), tf.int64)
        return tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, keys=keys, values=ids)

    def find(self, slots: Sequence[int], tokens: tf.Tensor) -> tf.Tensor:
        """Looks tokens up in one slot, or each row of a matrix in its own."""
        prefixes = [[prefix(slot)] for slot in slots] if tokens.shape.rank == 2 else prefix(slots[0])
        with tf.init_scope():
            handle = self.resource_handle
        ids = tf.raw_ops.LookupTableFindV2(
            table_handle=handle, keys=tf.constant(prefixes) + tokens, default_value=np.int64(UNKNOWN_ID)
        )
        return tf.ensure_shape(ids, tokens.shape)
