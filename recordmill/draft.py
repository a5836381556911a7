"""`init` and `infer`: drafts a spec from a sample of the data, with the reason for each line."""

import collections
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipeline.kinds.base import Hints
from beam_pipeline.kinds.measures import Counts
from beam_pipeline.rows.inputs import paths_in
from beam_pipeline.sources import frames
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.spec.splits import Split
from recordmill.guess import Guess, Guesser
from recordmill.guess_label import LabelGuesser
from recordmill.leaks import why_leaks
from recordmill.sampled import SampledTable
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.options import check

_SMALL_ROWS, _LOPSIDED = 5000, 0.125
_ENCODERS = {"text": "hf://sentence-transformers/all-MiniLM-L6-v2", "image": "hf://timm/resnet18.a1_in1k"}
_BARE = re.compile(r"[A-Za-z_][\w./-]*( [\w./-]+)*", re.ASCII)
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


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


def _with_encoder_line(name: str, guess: Guess) -> list[tuple[str, str]]:
    """Returns a feature's lines, each with its comment. An option stands on a line of its own."""
    options = [(f"    {key}: {_yaml(value)}", "") for key, value in guess.options.items()]
    encoder = f"    # encoder: {_ENCODERS[guess.options['kind']]}"
    return [(f"  {_yaml(name)}:", guess.why), *options, (encoder, "more accurate; needs recordmill[pretrained]")]


@dataclass(frozen=True)
class Draft:
    """A spec that was guessed from a sample, with the reason for each guess."""

    source: dict[str, Any]
    paths: list[str]
    rows: int
    columns: dict[str, Guess]
    labels: dict[str, Guess]
    max_rejected: float | None
    has_made_names: bool
    stratify: str | None

    @property
    def _split(self) -> dict[str, Any]:
        return {**Split().shares, **({} if self.stratify is None else {"stratify": self.stratify})}

    def _with_use(self, use: str) -> dict[str, Guess]:
        return {name: guess for name, guess in self.columns.items() if guess.use == use}

    @property
    def summary(self) -> str:
        uses = collections.Counter(guess.use for guess in self.columns.values())
        return f"{uses['feature']:,} features, {uses['keep']:,} kept and {uses['drop']:,} commented out"

    def spec(self) -> dict[str, Any]:
        spec = {
            "source": self.source,
            "split": self._split if self.stratify is not None else None,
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
        why = "it has no header: give the columns their names here and below" if self.has_made_names else ""
        lines = [(f"source: {_yaml(source if len(source) > 1 else source['path'])}", why)]
        advice = "add" if self.stratify is None else "each class gets its share; or else use"
        lines.append((f"split: {_yaml(self._split)}", f"{advice} `key: COLUMN` to keep related rows together"))
        if self.max_rejected:
            lines.append((f"max_rejected: {self.max_rejected}", "some sampled rows lack the label, or cannot be read"))
        if kept := self._with_use("keep"):
            lines += [("keep:", ""), *((f"  - {_yaml(name)}", guess.why) for name, guess in kept.items())]
        for title, guesses in (("features", self.columns), ("labels", self.labels)):
            lines += [(f"{title}:", "")] if guesses else []
            for name, guess in guesses.items():
                if guess.use == "feature" and guess.options["kind"] in _ENCODERS:
                    lines += _with_encoder_line(name, guess)
                elif guess.use != "keep":
                    mark = "# " if guess.use == "drop" else ""
                    lines.append((f"  {mark}{_yaml(name)}: {_yaml(_short(guess.options))}", guess.why))
        width = min(48, max(len(line) for line, why in lines if why))
        body = "".join(f"{line:{width}}  # {why}\n" if why else f"{line}\n" for line, why in lines)
        return f"# Drafted from a sample of {self.rows:,} rows. Each comment says why; change what is wrong.\n{body}"


def draft(data: object, labels: Sequence[str], source: Mapping[str, Any]) -> Draft:
    """Samples the data, and guesses each column's kind."""
    paths = paths_in(data)
    options = check(SourceOptions, {**source, "path": paths}, "source")
    sources = list_files(options).files if paths else [frames.held(frames.to_table(data, ColumnSelection(others=True)))]
    table = SampledTable.of(options, sources, labels)
    hints = Hints([files.parent(sources[0].path), os.getcwd()], options.decimal, table.has_decimal_commas)
    targets = {name: LabelGuesser(name, table, hints).label() for name in labels}
    columns = {name: Guesser(name, table, hints).feature() for name in table.columns if name not in labels}
    for label, target in targets.items():
        for name, guess in columns.items():
            if guess.use == "feature" and (why := _why_leaks(name, guess, label, target)):
                guess.use, guess.why = "drop", f"{why} {label!r} away"
            elif guess.use == "keep" and name in ("error", f"{label}_score"):
                columns[name] = Guess({"kind": "category"}, "an id, under a name that predictions use", "drop")
    if not any(guess.use == "feature" for guess in columns.values()):
        reasons = "; ".join(f"{name!r}: {guess.why}" for name, guess in list(columns.items())[:5])
        raise Error(f"no column is fit to be a feature. {reasons}")
    lost = table.faulty + sum(target.values.null_count for target in targets.values() if target.values is not None)
    allowed = (
        min(1, round(lost / table.rows + min(lost / table.rows, 0.05) + 0.01, 2)) if lost > 0.005 * table.rows else None
    )
    given = {
        **source,
        **({"path": paths} if paths else {}),
        **({"columns": table.made_names} if table.made_names else {}),
    }
    uneven = (name for name, target in targets.items() if not options.explode and _splits_unevenly(target, table))
    return Draft(
        given,
        [file.path for file in sources],
        table.rows,
        columns,
        targets,
        allowed,
        bool(table.made_names),
        next(uneven, None),
    )


def _splits_unevenly(label: Guess, table: SampledTable) -> bool:
    """Tells whether chance could leave a split with well under its share of a class."""
    if label.options["kind"] not in ("category", "boolean") or label.values is None:
        return False
    counts = Counts.of(label.values).counts
    return bool(table.rows_read <= _SMALL_ROWS or counts.min() < _LOPSIDED * counts.max())


def _why_leaks(name: str, feature: Guess, label: str, target: Guess) -> str:
    if label.startswith(f"{name}."):
        return "it gives"
    if feature.values is None or target.values is None or len(feature.values) != len(target.values):
        return ""
    return why_leaks(feature.values, target.values)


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
