"""Puts the graph, the label files and the report beside the shards, and drafts the manifest."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tensorflow_transform.tf_metadata import dataset_metadata, metadata_io

from beam_pipeline.analysis import fitting, user_transform
from beam_pipeline.analysis.analyze import raw_schema
from beam_pipeline.analysis.profiles import Profile, profile
from beam_pipeline.prepare.shards import Shard
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.prepare.writing import Plan
from beam_pipeline.rows import rejects
from recordmill_core import files
from recordmill_core.errors import PLEASE_REPORT, Error
from recordmill_core.folder import graph, page, vocabulary
from recordmill_core.folder.manifest import REPORT, RUNS, Manifest, SplitFiles
from recordmill_core.folder.tensors import Target
from recordmill_core.names import plain_names

_GRAPH_FOLDERS = (graph.FOLDER, "transformed_metadata", "metadata", "labels")
_ASSETS = files.join(graph.FOLDER, "assets")
_TFT_METADATA = ".tft_metadata"
_REASONS = 20
_RARE_SHARE = 0.02


def assemble(tally: Tally, saved: tuple[str, Mapping[str, str]] | None, plan: Plan) -> Manifest:
    """`saved` is what `Analyze` gave, unless the plan reuses a graph."""
    with plan.staging.guard():
        layout, new = plan.layout, plan.staging.new
        described, notes = _new_graph(*saved, plan) if saved else (_reused_graph(plan), [])
        if plan.materialize and (
            strings := [name for name, own in described["tensors"].items() if own.dtype == "string"]
        ):
            raise Error(f"--materialize stores numbers only, but the transform's output {strings[0]!r} is text.")
        shards = {name: sorted(split.shards, key=lambda shard: shard.stem) for name, split in tally.splits.items()}
        _check_on_disk([shard for split in tally.splits.values() for shard in split.shards], new())
        profiles = _profiles(tally, plan, described["vocabularies"])
        manifest = Manifest(
            **described,
            spec=layout.spec.as_dict(),
            columns=layout.columns,
            recipe=plan.recipe,
            transform=layout.code.digest(layout.spec.transform) if layout.spec.transform else None,
            rows=tally.rows,
            splits={
                name: SplitFiles(
                    rows=tally.splits[name].rows,
                    files=[shard.path for shard in own],
                    points=sorted(tally.splits[name].points),
                )
                for name, own in shards.items()
            },
            compression=plan.sharding.compression,
            reading=[json.loads(key) | {"files": count} for key, count in sorted(tally.log.decisions.items())],
            unknown={name: own.unknown for name, own in profiles.items() if own.unknown},
            notes=[*plan.notes, *_concerns(tally, profiles, described["targets"]), *notes],
        )
        layout.code.write(new())
        files.write(new(RUNS), json.dumps({shard.path: shard.runs for own in shards.values() for shard in own}))
        report = page.render(
            os.path.join(os.path.dirname(__file__), REPORT),
            manifest=manifest,
            reasons=[(count, rejects.why(row), rejects.where(row)) for count, row in tally.reasons.commonest(_REASONS)],
            labels=[profiles[name] for name in layout.spec.labels],
            features=[profiles[name] for name in layout.spec.features],
        )
        files.write(new(REPORT), report)
        return manifest


def _check_on_disk(shards: Sequence[Shard], folder: str) -> None:
    sizes = files.walk(folder)
    for shard in shards:
        if sizes.get(shard.path) != shard.size:
            raise Error(f"{files.join(folder, shard.path)} is not as the job wrote it. {PLEASE_REPORT}")


def _new_graph(saved: str, asset_map: Mapping[str, str], plan: Plan) -> tuple[dict[str, Any], list[str]]:
    new, analysis = plan.staging.new, fitting.Analysis.read(plan.analysis_folder)
    for path in files.walk(saved):
        folder, inner = (
            ("transformed_metadata", files.name(path)) if path.startswith(_TFT_METADATA) else (graph.FOLDER, path)
        )
        files.copy(files.join(saved, path), new(folder, inner))
    metadata_io.write_metadata(dataset_metadata.DatasetMetadata(raw_schema(plan.layout.columns)), new("metadata"))

    vocabularies, theirs = {}, set(files.children(files.join(saved, "assets")))
    for name, file in analysis.vocabularies.items():
        vocabularies[name] = f"feature.{file}" if file in theirs else file
        files.copy(files.join(plan.analysis_folder, fitting.VOCABULARIES, file), new(_ASSETS, vocabularies[name]))
    files.write(new("transformed_metadata", "asset_map"), json.dumps(vocabularies | dict(asset_map)))

    targets = {name: fitted.target for name, fitted in analysis.fitted.items() if fitted.target}
    for name, plain in plain_names(name for name, target in targets.items() if target.classes).items():
        targets[name] = targets[name].model_copy(update={"file": f"labels/{plain}.txt"})
        files.write(new("labels", f"{plain}.txt"), "".join(f"{name}\n" for name in targets[name].classes))

    tensors, depends = analysis.tensors, [json.dumps(plan.layout.spec.as_dict()["features"]).encode()]
    if plan.layout.spec.transform:
        outputs = metadata_io.read_metadata(new("transformed_metadata")).schema.feature
        tensors |= {
            feature.name: user_transform.described(feature) for feature in outputs if feature.name not in tensors
        }
        depends.append(files.read(new(graph.FOLDER, "saved_model.pb")))
    described = {
        "graph": fitting.fingerprint(plan.analysis_folder, *depends),
        "tensors": tensors,
        "targets": targets,
        "vocabularies": {name: files.join(_ASSETS, file) for name, file in vocabularies.items()},
    }
    return described, [f"{name}: {note}" for name, fitted in analysis.fitted.items() for note in fitted.notes]


def _reused_graph(plan: Plan) -> dict[str, Any]:
    assert plan.reused
    old = Manifest.read(plan.reused)
    for folder in _GRAPH_FOLDERS:
        files.copy_tree(old.check_folder(plan.reused, folder), plan.staging.new(folder))
    return {"graph": old.graph, "tensors": old.tensors, "targets": old.targets, "vocabularies": old.vocabularies}


def _profiles(tally: Tally, plan: Plan, vocabularies: Mapping[str, str]) -> dict[str, Profile]:
    samples = {name: split.sample.columns() for name, split in tally.splits.items() if split.rows}
    profiles = {}
    for name, kind in plan.layout.spec.fields.items():
        tokens = vocabulary.read(plan.staging.new(vocabularies[name])) if name in vocabularies else None
        own = {split: columns[name] for split, columns in samples.items() if name in columns}
        profiles[name] = profile(name, kind, tally, own, tokens)
    return profiles


def _concerns(tally: Tally, profiles: Mapping[str, Profile], targets: Mapping[str, Target]) -> list[str]:
    found, rows = [], {name: split.rows for name, split in tally.splits.items()}
    for count, row in tally.reasons.commonest(3):
        found.append(f"{count:,} rejected, like {rejects.where(row)}, {rejects.why(row)}.")
    found += [f"the split {name!r} has no rows." for name, count in rows.items() if not count]
    for name, target in targets.items():
        if empty := sum(split.measures[name].lengths[0] for split in tally.splits.values() if name in split.measures):
            found.append(f"{name}: {empty:,} rows have an empty set. If they are unlabelled, drop them with a step.")
        if target.task == "boolean" and 0 < (share := min(target.counts) / sum(target.counts)) < _RARE_SHARE:
            found.append(f"{name}: its rarer side has {share:.2%} of the training rows, so accuracy will say little.")
    return found + [f"{name}: {concern}" for name, own in profiles.items() for concern in own.concerns(rows)]
