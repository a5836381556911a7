"""One hash table for every vocabulary, label map and lookup, so that the graph's size does not grow with them.

Its keys are 63-bit fingerprints of the tokens, which load and match several times as fast as strings. The chance that
an unknown token is taken for one among a million known ones is one in 10^13.
"""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from beam_pipeline.parsing.spelling_ops import spell
from recordmill_core import arrays, files, records
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, UNKNOWN_ID
from recordmill_core.hashing import mix

FILE = "recordmill.table"


class Slot(NamedTuple):
    """The part of the table that holds one vocabulary, or one lookup's keys."""

    tokens: pa.Array
    """In the order of their ids."""
    missing: Sequence[str]
    """Beside empty text, the tokens that mean missing."""


def _salts(slots: Sequence[int]) -> np.ndarray:
    """Returns what tells each slot's keys from those of the same tokens in other slots."""
    return mix(np.array(slots)).view(np.int64)


def _keys(tokens: tf.Tensor, salts: np.ndarray | tf.Tensor) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1), salts)


def _tensor(strings: pa.Array) -> tf.Tensor:
    """Converts by way of a serialized tensor, which makes no Python object for each string."""
    head = TensorProto(dtype=tf.string.as_datatype_enum, tensor_shape=tf.TensorShape([len(strings)]).as_proto())
    body = records.delimited(strings, TensorProto.STRING_VAL_FIELD_NUMBER)[0]
    return tf.io.parse_tensor(head.SerializeToString() + body.tobytes(), tf.string)


def keys_of(tokens: pa.Array, slot: int) -> np.ndarray:
    """Returns the keys that tokens have in a slot."""
    return np.asarray(_keys(_tensor(tokens), _salts([slot])))


def write_asset(slots: Sequence[Slot], folder: str) -> None:
    """Writes the keys, then their ids, as little-endian int64."""
    pairs = [np.array([[0], [UNKNOWN_ID]])]  # TensorFlow refuses to fill a table with nothing.
    for slot, (tokens, markers) in enumerate(slots):
        blanks = pa.array(dict.fromkeys(["", *markers]), pa.string())
        is_token = ~arrays.mask(pc.is_in(tokens, blanks))
        keys = keys_of(pa.concat_arrays([blanks, tokens.filter(is_token)]), slot)
        pairs.append(np.stack([keys, np.append([MISSING_ID] * len(blanks), np.flatnonzero(is_token) + FIRST_ID)]))
    files.write(files.join(folder, FILE), np.concatenate(pairs, 1).astype("<i8").tobytes())


class Table(tf.saved_model.experimental.TrackableResource):
    """Unlike TensorFlow's own tables, it is filled only when a saved graph is loaded, not each time one is traced.

    The underscored methods are how TensorFlow has a resource subclassed. Every test that loads a graph needs them.
    """

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._asset = self._track_trackable(tf.saved_model.Asset(files.join(folder, FILE)), "asset")
        self._shared_name = f"recordmill_{uuid.uuid4().hex}"

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name=self._shared_name)

    def _initialize(self) -> tf.Operation:
        keys, ids = tf.unstack(tf.reshape(tf.io.decode_raw(tf.io.read_file(self._asset), tf.int64), [2, -1]))
        return tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, keys=keys, values=ids)

    def find(self, slots: Sequence[int], tokens: tf.Tensor) -> tf.Tensor:
        """Spells tokens, and looks them up: in one slot, or each row of a matrix in its own."""
        salts = _salts(slots)
        ids = self._find(tokens, salts[:, None] if tokens.shape.rank == 2 else salts)
        # A token that was found is spelled right already, so only the others pay for spelling.
        unknown = tf.where(tf.equal(ids, UNKNOWN_ID))
        written = tf.gather_nd(tokens, unknown)
        spelled = spell(written)
        changed = tf.where(tf.not_equal(spelled, written))[:, 0]
        places = tf.gather(unknown, changed)
        salts = tf.gather(salts, places[:, 0]) if tokens.shape.rank == 2 else salts
        return tf.tensor_scatter_nd_update(ids, places, self._find(tf.gather(spelled, changed), salts))

    def _find(self, tokens: tf.Tensor, salts: np.ndarray | tf.Tensor) -> tf.Tensor:
        with tf.init_scope():
            handle = self.resource_handle
        keys = _keys(tokens, salts)
        ids = tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=keys, default_value=np.int64(UNKNOWN_ID))
        return tf.ensure_shape(ids, tokens.shape)
