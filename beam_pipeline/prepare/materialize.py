"""`--materialize`: writes the graph's outputs beside the records, for accelerators that outrun their host."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from beam_pipeline.prepare.shards import Shard, Sharding, ShardWriter
from beam_pipeline.rows.stored import shard_part
from beam_pipeline.sources.tfrecord import verified_payloads
from recordmill_core import arrays, downloads, files, records
from recordmill_core.errors import Error
from recordmill_core.folder import graph
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import Staging

_BLOCK_BYTES = 8 << 20


class Materialized(NamedTuple):
    """What one shard of records became."""

    split: str
    shards: Sequence[Shard]


@functools.lru_cache(maxsize=1)
def _packer(folder: str, manifest_json: str) -> Callable[[tf.Tensor], tf.Tensor]:
    manifest = Manifest.model_validate_json(manifest_json)
    loaded = tf.saved_model.load(downloads.local_copy(folder, files.walk(folder)))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def pack(examples: tf.Tensor) -> tf.Tensor:
        return graph.pack(graph.apply(loaded, graph.parse(examples, manifest.columns), manifest), manifest.tensors)

    return pack


def materialize(shard: tuple[str, str], manifest: Manifest, sharding: Sharding, staging: Staging) -> Materialized:
    """Applies the graph to one shard, which is given as its split and its path."""
    split, path = shard
    stem = "materialized" + path.removeprefix("records").partition(".tfrecord")[0]
    with staging.guard(), ShardWriter(sharding, stem) as writer:
        if texts := [name for name, tensor in manifest.tensors.items() if tensor.dtype == "string"]:
            raise Error(f"--materialize stores numbers only, but the transform's output {texts[0]!r} is text.")
        pack = _packer(staging.new(graph.FOLDER), manifest.model_dump_json())
        batch_size = max(1, _BLOCK_BYTES // manifest.tensor_bytes)
        for payloads, _ in verified_payloads(shard_part(staging.new(path)), _BLOCK_BYTES):
            for start in range(0, len(payloads), batch_size):
                rows = pack(tf.constant(payloads[start : start + batch_size])).numpy()
                writer.write(records.frame(arrays.pack(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])))
    return Materialized(split, writer.shards)
