"""The last step before publishing: lists the staged files, and holds them to what the job's steps say they wrote."""

import json
from collections.abc import Sequence

from beam_pipeline.prepare.materialize import Materialized
from beam_pipeline.prepare.shards import Shard
from recordmill_core import files
from recordmill_core.errors import PLEASE_REPORT, Error
from recordmill_core.folder.manifest import RUNS, Manifest
from recordmill_core.folder.staging import Staging


def take_inventory(
    manifest: Manifest, records: Sequence[Shard], materialized: Sequence[Materialized], staging: Staging
) -> Manifest:
    """Writes the file of runs, and returns the manifest with the materialized shards and every file's size."""
    shards = list(records)
    paths: dict[str, list[str]] = {name: [] for name in manifest.splits}
    for name, made in materialized:
        shards += made
        paths[name] += [shard.path for shard in made]
    splits = {
        name: split.model_copy(update={"materialized": sorted(paths[name])}) for name, split in manifest.splits.items()
    }
    with staging.guard():
        files.write(staging.new(RUNS), json.dumps({shard.path: shard.runs for shard in shards}, sort_keys=True))
        manifest = manifest.model_copy(update={"splits": splits}).describing(staging.new(), staging.id)
        for shard in shards:
            if manifest.inventory.get(shard.path) != shard.size:
                raise Error(f"{staging.new(shard.path)} is not as the job wrote it. {PLEASE_REPORT}")
    return manifest
