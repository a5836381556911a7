"""`recordmill show`."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.prepare.command import echo_rows
from beam_pipeline.rows import stored
from recordmill_core import console, files
from recordmill_core.errors import listed
from recordmill_core.folder import vocabulary
from recordmill_core.folder.manifest import METRICS, SAVED_MODEL, SIGNATURE, Manifest, ModelCard
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, UNKNOWN_ID, Tensor
from recordmill_core.metrics.section import described_thresholds
from recordmill_core.process import import_tensorflow
from trainer.task import echo_metrics

_CELL, _FIELDS, _ITEMS = 60, 60, 12
_EXAMPLES = {
    "text": "",
    "bytes": {"b64": ""},
    "float32": 0.0,
    "float64": 0.0,
    "boolean": 0,
    "timestamp": 1_700_000_000_000_000,
}


def show(given: str, split: str, count: int) -> None:
    """Prints what a data folder or a model folder holds."""
    folder = files.resolve(given)
    if inner := [
        name for name in (f"data/{Manifest.FILE}", f"model/{ModelCard.FILE}") if files.is_file(files.join(folder, name))
    ]:
        for name in inner:  # As `run` writes them.
            show(files.join(given, files.parent(name)), split, count)
    elif files.is_file(files.join(folder, ModelCard.FILE)):
        _show_model(folder)
    else:
        _show_data(folder, split, count)


def _show_data(folder: str, split: str, count: int) -> None:
    manifest = Manifest.read(folder)
    paths = manifest.check_files(folder, manifest.split(split).files)
    console.echo(f"Data set {folder}")
    echo_rows(manifest)
    kinds = {name: options["kind"] for name, options in manifest.spec["features"].items()}
    features = [name for name, tensor in manifest.tensors.items() if tensor.feature == name and tensor.is_input]
    console.echo()
    rows = [(name, kinds.get(name, "transform"), _described(manifest.tensors[name])) for name in features[:_FIELDS]]
    rows += [
        (name, f"{target.task} label", listed(target.classes, 6) or f"mean {target.mean:.4g}")
        for name, target in manifest.targets.items()
    ]
    console.echo_table(["name", "kind", "after the graph"], rows)
    if len(features) > _FIELDS:
        console.echo(f"  and {len(features) - _FIELDS:,} more features, in the report.")
    if paths and count:
        tables = stored.tables(map(stored.shard_part, paths), manifest.columns)
        before = next(tables)
        while len(before) < count and (more := next(tables, None)) is not None:
            before = pa.concat_tables([before, more])
        _show_rows(folder, manifest, split, before[:count].to_pylist(), [*features[:_FIELDS], *manifest.targets])


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype}{tensor.shape or ''}" + (f", {tensor.ids:,} ids" if tensor.ids else "")


def _show_rows(folder: str, manifest: Manifest, split: str, before: list[dict[str, Any]], names: Sequence[str]) -> None:
    import_tensorflow()
    from trainer.input.datasets import load

    features, labels, *_ = next(load(folder, split, len(before), shuffle=False, augment={}).as_numpy_iterator())
    tokens = {
        name: vocabulary.read(*manifest.check_files(folder, [path]))
        for name, path in manifest.vocabularies.items()
        if name in names
    }
    for index, row in enumerate(before):
        console.echo()
        lines = [
            (column.source, _cut(row[name]), "")
            for name, column in manifest.columns.items()
            if column.kept and not column.fields
        ]
        for name in names:
            after = _after((features | labels)[name][index], manifest.tensors[name], tokens.get(name))
            lines.append((name, _cut(row[column]) if (column := manifest.column_of(name)) else "", after))
        console.echo_table([f"{split} row {index + 1}", "stored", "after the graph"], lines)


def _cut(value: object) -> str:
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, list):
        value = "[" + ", ".join(map(_cut, value[:_ITEMS])) + ", …" * (len(value) > _ITEMS) + "]"
    text = "(missing)" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _CELL else text[: _CELL - 1] + "…"


def _after(value: np.ndarray, tensor: Tensor, tokens: pa.Array | None) -> str:
    if tokens is None:
        return _cut(
            np.round(value.astype(float), 3).ravel().tolist() if np.ndim(value) else _cut(np.asarray(value).item())
        )
    if tensor.role == "label":
        ids = np.flatnonzero(value) if np.ndim(value) else [value]
        return _cut(" ".join(f"{number}={tokens[int(number)].as_py()}" for number in ids))
    ids = value[value != MISSING_ID] if np.ndim(value) else [value]
    return _cut(" ".join(f"{number}={_token(int(number), tokens)}" for number in ids[:_ITEMS]))


def _token(id: int, tokens: pa.Array) -> str:
    if FIRST_ID <= id < FIRST_ID + len(tokens):
        return str(tokens[id - FIRST_ID].as_py())
    return {MISSING_ID: "(missing)", UNKNOWN_ID: "(unknown)"}.get(id, "(hashed)")


def request_for(signature: dict[str, Any]) -> dict[str, Any]:
    """Returns the body of a TensorFlow Serving request, with one row."""
    row = {}
    for name, entry in signature["inputs"].items():
        row[name] = _EXAMPLES[entry["type"]]
        for size in reversed(entry["shape"][1:]):
            row[name] = [row[name]] * (size or 1)
    return {"instances": [row]}


def _show_model(folder: str) -> None:
    card = ModelCard.read(folder)
    metrics, signature = (card.read_json(folder, path) for path in (METRICS, SIGNATURE))
    console.echo(f"Model {folder}")
    echo_metrics(metrics)
    for name, target in card.targets.items():
        if target.task in ("boolean", "set"):
            console.echo(f"  {name} has the {described_thresholds(card.thresholds.get(name, []))}, as a probability.")
    console.echo()
    rows = [
        (side[:-1], name, f"{entry['dtype']}{entry['shape']}")
        for side in ("inputs", "outputs")
        for name, entry in signature[side].items()
    ]
    console.echo_table(["serving_default", "name", "tensor"], rows)
    console.echo(f"\nWith {files.join(folder, SAVED_MODEL)} as a version of TensorFlow Serving's model `model`:")
    console.echo(f"  curl localhost:8501/v1/models/model:predict -d {shlex.quote(json.dumps(request_for(signature)))}")
