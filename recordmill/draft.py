"""`init` and `infer`: drafts a spec from a sample of the data, with the reason for each line."""

import collections
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds.base import Hints
from beam_pipeline.parsing import numerals
from beam_pipeline.rows.inference import join_samples, read_sample
from beam_pipeline.rows.inputs import paths_in
from beam_pipeline.sources import frames
from beam_pipeline.sources.base import FAULT, ORIGIN, File
from beam_pipeline.sources.columns import ColumnSelection, descend, leaves
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill.guess import Guess, Guesser, gives_away, holds_image_bytes
from recordmill_core import arrays, files
from recordmill_core.errors import Error, suggest
from recordmill_core.options import check

_BARE = re.compile(r"[A-Za-z_][\w./-]*( [\w./-]+)*", re.ASCII)
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_FRAME_ROWS = 20_000


def _yaml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in _YAML_WORDS:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)


def _short(options: dict[str, Any]) -> Any:
    return options["kind"] if len(options) == 1 else options


@dataclass(frozen=True)
class Draft:
    """A spec that was guessed from a sample, with the reason for each guess."""

    source: dict[str, Any]
    paths: list[str]
    rows: int
    columns: dict[str, Guess]
    labels: dict[str, Guess]
    max_rejected: float | None

    def _with_use(self, use: str) -> dict[str, Guess]:
        return {name: guess for name, guess in self.columns.items() if guess.use == use}

    @property
    def summary(self) -> str:
        uses = collections.Counter(guess.use for guess in self.columns.values())
        return f"{uses['feature']:,} features, {uses['keep']:,} kept and {uses['drop']:,} commented out"

    def spec(self) -> dict[str, Any]:
        spec = {
            "source": self.source,
            "keep": list(self._with_use("keep")),
            "features": {name: _short(guess.options) for name, guess in self._with_use("feature").items()},
            "labels": {name: _short(guess.options) for name, guess in self.labels.items()},
            "max_rejected": self.max_rejected,
        }
        return {key: value for key, value in spec.items() if value}

    def text(self, folder: str) -> str:
        """Returns the spec as YAML, for a file in `folder`."""
        paths = [
            os.path.relpath(path, folder) if files.is_local(path) and files.is_local(folder) else path
            for path in self.source["path"]
        ]
        source = self.source | {"path": paths[0] if len(paths) == 1 else paths}
        lines = [(f"source: {_yaml(source if len(source) > 1 else source['path'])}", "")]
        lines.append(("split: {train: 0.8, eval: 0.1, test: 0.1}", "add `key: COLUMN` to keep related rows together"))
        if self.max_rejected:
            lines.append((f"max_rejected: {self.max_rejected}", "some sampled rows lack the label, or cannot be read"))
        if kept := self._with_use("keep"):
            lines += [("keep:", ""), *((f"  - {_yaml(name)}", guess.why) for name, guess in kept.items())]
        for title, guesses in (("features", self.columns), ("labels", self.labels)):
            lines += [(f"{title}:", "")] if guesses else []
            for name, guess in guesses.items():
                if guess.use != "keep":
                    mark = "# " if guess.use == "drop" else ""
                    lines.append((f"  {mark}{_yaml(name)}: {_yaml(_short(guess.options))}", guess.why))
        width = min(48, max(len(line) for line, why in lines if why))
        body = "".join(f"{line:{width}}  # {why}\n" if why else f"{line}\n" for line, why in lines)
        return f"# Drafted from a sample of {self.rows:,} rows. Each comment says why; change what is wrong.\n{body}"


def _sample(
    options: SourceOptions, sources: Sequence[File], labels: Sequence[str]
) -> tuple[dict[str, pa.Array], int, int]:
    """Returns every column, with nested fields under dotted names; the number of rows; and how many are faulty."""
    reader = Reader(options, ColumnSelection(tuple(labels), frozenset(labels), others=True), 8 << 20)
    blocks = read_sample(reader, sources, log := ReadLog())
    found: dict[str, list[pa.Array]] = collections.defaultdict(list)
    for index, block in enumerate(blocks):
        for column in (name for name in block.column_names if name not in ORIGIN):
            cells = arrays.whole(block[column])
            for name in [column] if holds_image_bytes(cells.type) else leaves(column, cells.type):
                found[name] += [pa.nulls(len(earlier)) for earlier in blocks[len(found[name]) : index]]
                found[name].append(descend(cells, name.removeprefix(column).split(".")[1:]) or pa.nulls(len(block)))
    if not blocks:
        raise Error("the data has no rows.")
    for label in labels:
        if label not in log.found:
            raise Error(f"--label: the data has no column {label!r}. {suggest(label, sorted(found.keys() - {label}))}")
    rows = sum(map(len, blocks))
    return (
        {name: join_samples(pieces) for name, pieces in found.items()},
        rows,
        rows - sum(block[FAULT].null_count for block in blocks),
    )


def draft(data: object, labels: Sequence[str], source: Mapping[str, Any]) -> Draft:
    """Samples the data, and guesses each column's kind."""
    paths = paths_in(data)
    options = check(SourceOptions, {**source, "path": paths}, "source")
    with tempfile.TemporaryDirectory() as folder:
        if paths:
            sources = list_files(options).files
        else:
            table = frames.to_table(data, ColumnSelection(others=True))
            spread = np.arange(0, len(table), 1 + len(table) // _FRAME_ROWS)
            sources = [frames.spill(table.take(spread), f"{folder}/data")]
        samples, rows, faulty = _sample(options, sources, labels)
    hints = Hints([files.parent(sources[0].path), os.getcwd()], options.decimal)
    evidence = [numerals.evidence(sample[:1000])[0] for sample in samples.values() if sample.type == pa.string()]
    hints = dataclasses.replace(
        hints, has_decimal_commas=any(votes[","] > max(votes["."], rows // 20) for votes in evidence)
    )
    targets = {name: Guesser(name, samples[name], hints).label() for name in labels}
    columns = {name: Guesser(name, sample, hints).feature() for name, sample in samples.items() if name not in labels}
    for label, target in targets.items():
        for name, guess in columns.items():
            is_aligned = len(samples[name]) == len(samples[label])
            if guess.use == "feature" and (label.startswith(f"{name}.") or (is_aligned and gives_away(guess, target))):
                guess.use, guess.why = "drop", f"it gives {label!r} away"
            elif guess.use == "keep" and name in ("error", f"{label}_score"):
                columns[name] = Guess({"kind": "category"}, "an id, under a name that predictions use", "drop")
    if not any(guess.use == "feature" for guess in columns.values()):
        reasons = "; ".join(f"{name!r}: {guess.why}" for name, guess in list(columns.items())[:5])
        raise Error(f"no column is fit to be a feature. {reasons}")
    lost = faulty + sum(target.values.null_count for target in targets.values() if target.values is not None)
    allowed = min(1, round(2 * lost / rows + 0.01, 2)) if lost > 0.005 * rows else None
    given = {**source, "path": paths} if paths else dict(source)
    return Draft(given, [file.path for file in sources], rows, columns, targets, allowed)


def infer(data: object, label: str | Sequence[str] = (), **source: Any) -> dict[str, Any]:
    """Drafts a spec from a sample of the data, as `recordmill init` does.

    Args:
        data: A path, a glob, a folder or a DataFrame.
        label: The column, or columns, to predict.
        **source: Options of the spec's `source` section, such as `delimiter`.

    Returns:
        The spec, as a dict that `prepare` takes.

    Raises:
        Error: The data cannot be read, or has no such label.

    Example:
        >>> spec = recordmill.infer("tickets.csv", label="topic")
        >>> recordmill.prepare(spec, "data")
    """
    return draft(data, [label] if isinstance(label, str) else label, source).spec()
