"""`--materialize`: writes the graph's outputs beside the records, for accelerators that outrun their host."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from beam_pipeline.prepare.shards import Shard, ShardWriter
from beam_pipeline.prepare.writing import Plan
from beam_pipeline.rows.stored import shard_part
from beam_pipeline.sources.tfrecord import verified_payloads
from recordmill_core import arrays, files, records
from recordmill_core.folder import graph
from recordmill_core.folder.manifest import RUNS, Manifest

_BLOCK_BYTES = 8 << 20


@functools.lru_cache(maxsize=1)
def _packer(folder: str, described: str) -> Callable[[tf.Tensor], tf.Tensor]:
    manifest, loaded = Manifest.model_validate_json(described), tf.saved_model.load(folder)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def pack(examples: tf.Tensor) -> tf.Tensor:
        return graph.pack(graph.apply(loaded, graph.parse(examples, manifest.columns), manifest), manifest.tensors)

    return pack


def materialize(shard: tuple[str, str], manifest: Manifest, plan: Plan) -> tuple[str, list[Shard]]:
    """Transforms one shard of a split."""
    split, path = shard
    pack = _packer(plan.staging.new(graph.FOLDER), manifest.model_dump_json())
    step = max(1, _BLOCK_BYTES // manifest.tensor_bytes)
    stem = "materialized" + path.removeprefix("records").partition(".tfrecord")[0]
    with plan.staging.guard(), ShardWriter(plan.sharding, stem) as writer:
        for payloads, _ in verified_payloads(shard_part(plan.staging.new(path)), _BLOCK_BYTES):
            for start in range(0, len(payloads), step):
                rows = pack(tf.constant(payloads[start : start + step])).numpy()
                writer.write(records.frame(arrays.pack(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])))
    return split, writer.shards


def with_materialized(manifest: Manifest, written: Iterable[tuple[str, Sequence[Shard]]], plan: Plan) -> Manifest:
    runs = json.loads(files.read(plan.staging.new(RUNS)))
    paths: dict[str, list[str]] = {name: [] for name in manifest.splits}
    for split, shards in written:
        paths[split] += [shard.path for shard in shards]
        runs |= {shard.path: shard.runs for shard in shards}
    files.write(plan.staging.new(RUNS), json.dumps(runs))
    splits = {
        name: own.model_copy(update={"materialized": sorted(paths[name])}) for name, own in manifest.splits.items()
    }
    return manifest.model_copy(update={"splits": splits})
