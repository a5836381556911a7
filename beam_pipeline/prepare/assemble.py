"""Puts the graph, the label files and the report beside the shards, and drafts the manifest."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from beam_pipeline.analysis import fitting, user_transform
from beam_pipeline.analysis.analyze import SavedGraph
from beam_pipeline.analysis.known import KnownTokens
from beam_pipeline.analysis.profiles import Profile, profile
from beam_pipeline.analysis.schemas import raw_schema, with_id_ranges
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.drift.baseline import BASELINES, Baseline
from beam_pipeline.drift.compare import Training
from beam_pipeline.drift.finding import Finding
from beam_pipeline.kinds import Kind
from beam_pipeline.prepare.plan import Provenance
from beam_pipeline.prepare.tally import SplitTally, Tally
from beam_pipeline.rows import rejects
from beam_pipeline.rows.layout import Layout
from beam_pipeline.spec.spec import Spec
from recordmill_core import files, threads
from recordmill_core.folder import graph, page, vocabulary
from recordmill_core.folder.manifest import ANALYSIS, BASELINE, REPORT, Column, Manifest, SplitFiles
from recordmill_core.folder.staging import Staging
from recordmill_core.folder.tensors import Target, Tensor
from recordmill_core.names import plain_names, unused_name

_RAW_METADATA, _TRANSFORMED_METADATA, _LABELS = "metadata", "transformed_metadata", "labels"
_ASSETS = files.join(graph.FOLDER, "assets")
_SAVED_METADATA = ".tft_metadata"  # Where tf.Transform leaves it, inside the saved graph.
_SCHEMA = "schema.pbtxt"
_REASONS_REPORTED, _REASONS_NOTED = 20, 3
_RARE_SHARE = 0.02
_FEW_CLASSES, _FEW_ROWS, _MINORITY_SHARE = 5, 10, 0.1


class _Graph(NamedTuple):
    """What the manifest says of the graph."""

    fingerprint: str
    tensors: dict[str, Tensor]
    targets: dict[str, Target]
    vocabularies: dict[str, str]
    notes: list[str]


def assemble(
    tally: Tally, saved: SavedGraph | None, layout: Layout, provenance: Provenance, staging: Staging
) -> Manifest:
    """Completes the staging folder. There is a `saved` graph unless one is reused."""
    spec = layout.spec
    with staging.guard(), files.built_locally(staging.new()) as folder:
        placed = (
            _place_new(saved, spec, layout.columns, folder) if saved else _place_reused(str(provenance.reused), folder)
        )
        profiles = _profiles(spec.fields, tally.statistics, placed.vocabularies, folder)
        findings = _findings(tally, provenance.parent) if provenance.parent else []
        ancestors = Manifest.read(provenance.parent).line if provenance.parent else []
        _write_baseline(tally, spec, folder)
        concerns = list(_concerns(tally, profiles, placed.targets))
        notes = [*provenance.notes, *(placed.notes + concerns if provenance.extended else concerns + placed.notes)]
        manifest = Manifest(
            spec=spec.as_dict(),
            columns=layout.columns,
            graph=placed.fingerprint,
            ancestors=[ancestor for ancestor in ancestors if ancestor != placed.fingerprint],
            untrained=_untrained(placed.targets, tally.statistics["train"]),
            tensors=placed.tensors,
            targets=placed.targets,
            vocabularies=placed.vocabularies,
            recipe=provenance.recipe,
            transform=layout.code.digest(spec.transform) if spec.transform else None,
            rows=tally.rows,
            splits={name: _split_files(split) for name, split in tally.splits.items()},
            compression=provenance.compression,
            reading=[json.loads(key) | {"files": count} for key, count in sorted(tally.log.decisions.items())],
            unknown={name: field.unknown for name, field in profiles.items() if field.unknown},
            notes=[*(finding.message for finding in findings), *notes],
            findings=[finding.as_dict() for finding in findings],
        )
        layout.code.write(folder)
        reasons = tally.reasons.commonest(_REASONS_REPORTED)
        report = page.render(
            os.path.join(os.path.dirname(__file__), REPORT),
            manifest=manifest,
            notes=notes,
            findings=findings if provenance.parent else None,
            reasons=[(count, rejects.why(reject), rejects.where(reject)) for count, reject in reasons],
            labels=[profiles[name] for name in spec.labels],
            features=[profiles[name] for name in spec.features],
        )
        files.write(files.join(folder, REPORT), report)
        return manifest


def _findings(tally: Tally, reused: str) -> list[Finding]:
    """Compares the rows of every split with the training rows of the folder whose graph they use."""
    rows = SplitStatistics()
    for split in tally.statistics.values():
        rows.add(split)
    return Training.of(reused, Manifest.read(reused)).findings(
        rows, rejects.Reasons()
    )  # Rejects have notes of their own.


def _untrained(targets: Mapping[str, Target], train: SplitStatistics) -> dict[str, list[int]]:
    ids = {
        name: [index for index, known in enumerate(target.classes) if not train.measures[name].classes[known]]
        for name, target in targets.items()
        if target.task in ("category", "set")
    }
    return {name: absent for name, absent in ids.items() if absent}


def _write_baseline(tally: Tally, spec: Spec, folder: str) -> None:
    known = KnownTokens(spec, lambda: files.join(folder, _ASSETS))
    baseline = Baseline.of(spec, tally.statistics, tally.rows.rejected / tally.rows.read, known)
    files.write(files.join(folder, BASELINE), BASELINES.dump_json([baseline], exclude_defaults=True))


def _split_files(split: SplitTally) -> SplitFiles:
    paths = sorted(shard.path for shard in split.shards)
    return SplitFiles(
        rows=split.statistics.rows, files=paths, points=sorted(split.points), weight=split.statistics.weight or None
    )


def _copy(targets: Mapping[str, str], folder: str) -> None:
    """Copies files to paths inside the folder."""
    threads.each(lambda source: files.copy(source, files.join(folder, targets[source])), targets, *targets)


def _write_schema(schema: schema_pb2.Schema, folder: str) -> None:
    files.write(files.join(folder, _SCHEMA), text_format.MessageToString(schema))


def _place_new(saved: SavedGraph, spec: Spec, columns: Mapping[str, Column], folder: str) -> _Graph:
    """Lays the saved graph out as `tft.TFTransformOutput` expects it."""
    saved_files = [path for path in files.walk(saved.folder) if not path.startswith(_SAVED_METADATA)]
    _copy({files.join(saved.folder, path): files.join(graph.FOLDER, path) for path in saved_files}, folder)
    _write_schema(raw_schema(columns), files.join(folder, _RAW_METADATA))
    outputs = text_format.Parse(files.read(files.join(saved.folder, _SAVED_METADATA, _SCHEMA)), schema_pb2.Schema())
    analysis = fitting.Analysis.read(saved.analysis_folder)
    files.copy(files.join(saved.analysis_folder, ANALYSIS), files.join(folder, ANALYSIS))
    tensors, depends_on = analysis.tensors, [json.dumps(spec.as_dict()["features"]).encode()]
    _write_schema(with_id_ranges(outputs, tensors), files.join(folder, _TRANSFORMED_METADATA))
    if spec.transform:
        added = [output for output in outputs.feature if output.name not in tensors]
        tensors |= {output.name: user_transform.described(output) for output in added}
        depends_on.append(files.read(files.join(folder, graph.FOLDER, "saved_model.pb")))
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.role != "raw"}
    if spec.weight:
        tensors |= {unused_name("row_weight", set(tensors)): Tensor(role="row_weight")}
        depends_on.append(spec.weight.column.encode())
    return _Graph(
        fitting.fingerprint(saved.analysis_folder, *depends_on),
        tensors,
        _write_labels(analysis, folder),
        _place_vocabularies(analysis, saved, folder),
        [f"{name}: {note}" for name, fitted in analysis.fitted.items() for note in fitted.notes],
    )


def _place_vocabularies(analysis: fitting.Analysis, saved: SavedGraph, folder: str) -> dict[str, str]:
    """Puts the vocabulary files among the graph's assets, and returns their paths by field."""
    taken, written = files.children(files.join(saved.folder, "assets")), analysis.vocabularies
    file_names = {name: f"feature.{file}" if file in taken else file for name, file in written.items()}
    source = files.join(saved.analysis_folder, fitting.VOCABULARIES)
    _copy({files.join(source, written[name]): files.join(_ASSETS, file) for name, file in file_names.items()}, folder)
    files.write(
        files.join(folder, _TRANSFORMED_METADATA, "asset_map"), json.dumps(file_names | dict(saved.user_assets))
    )
    return {name: files.join(_ASSETS, file) for name, file in file_names.items()}


def _write_labels(analysis: fitting.Analysis, folder: str) -> dict[str, Target]:
    targets = {name: fitted.target for name, fitted in analysis.fitted.items() if fitted.target}
    for name, file_name in plain_names(name for name, target in targets.items() if target.classes).items():
        path = files.join(_LABELS, f"{file_name}.txt")
        files.write(files.join(folder, path), "".join(f"{class_name}\n" for class_name in targets[name].classes))
        targets[name] = targets[name].model_copy(update={"file": path})
    return targets


def _place_reused(reused: str, folder: str) -> _Graph:
    old = Manifest.read(reused)
    for inner in (graph.FOLDER, _TRANSFORMED_METADATA, _RAW_METADATA, _LABELS):
        files.copy_tree(old.local_folder(reused, inner), files.join(folder, inner))
    if ANALYSIS in old.inventory:
        files.copy(old.local_files(reused, [ANALYSIS])[0], files.join(folder, ANALYSIS))
    return _Graph(old.graph, old.tensors, old.targets, old.vocabularies, [])


def _profiles(
    kinds: Mapping[str, Kind], splits: Mapping[str, SplitStatistics], vocabularies: Mapping[str, str], folder: str
) -> dict[str, Profile]:
    splits = {name: split for name, split in splits.items() if split.rows}
    samples = {name: split.sample.columns() for name, split in splits.items()}
    profiles = {}
    for name, kind in kinds.items():
        tokens = vocabulary.read(files.join(folder, vocabularies[name])) if name in vocabularies else None
        sampled = {split: columns[name] for split, columns in samples.items() if name in columns}
        profiles[name] = profile(name, kind, splits, sampled, tokens)
    return profiles


def _concerns(tally: Tally, profiles: Mapping[str, Profile], targets: Mapping[str, Target]) -> Iterator[str]:
    """Yields what deserves the user's attention."""
    splits = tally.statistics
    for count, reject in tally.reasons.commonest(_REASONS_NOTED):
        yield f"{count:,} rejected, like {rejects.where(reject)}, {rejects.why(reject)}."
    yield from (f"the split {name!r} has no rows." for name, split in splits.items() if not split.rows)
    for name, target in targets.items():
        if empty := sum(split.measures[name].lengths[0] for split in splits.values() if name in split.measures):
            yield f"{name}: {empty:,} rows have an empty set. If they are unlabelled, drop them with a step."
        if target.task == "boolean" and 0 < (share := min(target.counts) / sum(target.counts)) < _RARE_SHARE:
            yield f"{name}: its rarer side has {share:.2%} of the training rows, so accuracy will say little."
        yield from _thin_classes(name, target, splits)
    rows = {name: split.rows for name, split in splits.items()}
    yield from (f"{name}: {concern}" for name, field in profiles.items() for concern in field.concerns(rows))


def _thin_classes(label: str, target: Target, splits: Mapping[str, SplitStatistics]) -> Iterator[str]:
    """Says where a held-out split has so few rows of a rare class that its metrics are mostly chance."""
    if target.task not in ("boolean", "category") or len(target.classes) > _FEW_CLASSES:
        return
    count, rarest = min(zip(target.counts, target.classes, strict=True))
    held_out = {name: split.measures[label].classes[rarest] for name, split in splits.items() if split.rows}
    thin = [f"{rows} in {name}" for name, rows in held_out.items() if name != "train" and rows < _FEW_ROWS]
    if thin and 0 < count < _MINORITY_SHARE * sum(target.counts):
        yield f"{label}: few rows are {rarest!r} ({', '.join(thin)}), so metrics will be rough. See split.stratify."
