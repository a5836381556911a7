"""Turns the job's statistics and vocabularies into everything that the graph is built from."""

import hashlib
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis import table
from beam_pipeline.analysis.extending import extended
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import MAIN, Fitted
from beam_pipeline.kinds.measures import FieldStatistics, Vocabulary
from beam_pipeline.parsing.spelling import spell_all
from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder import vocabulary as vocabulary_file
from recordmill_core.folder.manifest import ANALYSIS, Manifest
from recordmill_core.folder.tensors import Tensor
from recordmill_core.names import plain_names, unused_name
from recordmill_core.storage import Entry

VOCABULARIES = "vocabularies"


class Analysis(Entry):
    """What was decided for each field."""

    fitted: dict[str, Fitted]
    names: dict[str, dict[str, str]]
    """The names of its tensors, by suffix."""
    slots: dict[str, int]
    """Where the table holds its tokens."""
    lookup_slots: dict[str, int]
    """Where the table holds its lookup's keys."""
    vocabularies: dict[str, str]
    """The file of its tokens, in VOCABULARIES."""

    @classmethod
    def read(cls, folder: str) -> Self:
        """Reads what `fit` wrote."""
        return cls.model_validate_json(files.read(files.join(folder, ANALYSIS)))

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The graph's outputs, by name."""
        tensors = {}
        for field, fitted in self.fitted.items():
            names = self.names[field]
            for suffix, tensor in fitted.tensors.items():
                companion = tensor.companion and names[tensor.companion]
                tensors[names[suffix]] = tensor.model_copy(update={"feature": field, "companion": companion})
        return tensors


def fit(
    spec: Spec,
    splits: Mapping[str, SplitStatistics],
    counted: Mapping[str, Vocabulary],
    folder: str,
    parent: str | None = None,
) -> None:
    """Writes the analysis, the table's asset and the vocabulary files into a folder.

    `parent` is the data folder whose graph is being extended, if one is.
    """
    train, samples = splits["train"], splits["train"].sample.columns()
    fitted, tokens, lookups = {}, {}, {}
    old, old_tokens = (None, {}) if parent is None else _analysis_in(parent, spec)
    for name, kind in spec.fields.items():
        vocabulary = _vocabulary(name, kind, counted)
        by_split = {split: found.measures[name] for split, found in splits.items() if name in found.measures}
        statistics = FieldStatistics(train.measures[name], by_split, samples.get(name, pa.nulls(0)), vocabulary)
        try:
            if old is None:
                fitted[name], own_tokens = kind.fit(statistics), vocabulary.tokens
            else:
                fitted[name], own_tokens = extended(kind, old.fitted[name], old_tokens.get(name), statistics)
        except Error as error:
            raise Error(f"{spec.place(name)}: {error}") from None
        if train.missing[name] == train.rows:
            fitted[name].notes.append("is missing in every training row.")
        if (target := fitted[name].target) and target.task in ("category", "set"):
            tokens[name] = table.Slot(pa.array(target.classes, pa.string()), missing=())
        elif rule := kind.vocabulary_rule:
            tokens[name] = table.Slot(own_tokens, rule.missing)
        if kind.lookup:
            lookups[name] = table.Slot(pa.array(kind.lookup.values, pa.string()), spell_all(kind.missing))
    table.write_asset([*tokens.values(), *lookups.values()], folder)
    taken, file_names = {*spec.fields, *spec.keep}, plain_names(tokens)
    analysis = Analysis(
        fitted=fitted,
        names=old.names
        if old
        else {
            name: {suffix: name if suffix == MAIN else unused_name(name + suffix, taken) for suffix in field.tensors}
            for name, field in fitted.items()
        },
        slots={name: slot for slot, name in enumerate(tokens)},
        lookup_slots={name: slot for slot, name in enumerate(lookups, len(tokens))},
        vocabularies={
            name: vocabulary_file.write(slot.tokens, files.join(folder, VOCABULARIES), file_names[name])
            for name, slot in tokens.items()
        },
    )
    files.write(files.join(folder, ANALYSIS), analysis.model_dump_json(exclude_defaults=True))


def _analysis_in(folder: str, spec: Spec) -> tuple[Analysis, dict[str, pa.Array]]:
    """Returns a data folder's analysis, and its features' vocabularies."""
    manifest = Manifest.read(folder)
    names = [name for name in spec.features if name in manifest.vocabularies]
    paths = manifest.local_files(folder, [manifest.vocabularies[name] for name in names])
    analysis = Analysis.model_validate(manifest.read_json(folder, ANALYSIS))
    return analysis, dict(zip(names, map(vocabulary_file.read, paths), strict=True))


def _vocabulary(name: str, kind: Kind, counted: Mapping[str, Vocabulary]) -> Vocabulary:
    if not (rule := kind.vocabulary_rule):
        return Vocabulary()
    if not rule.given:
        return counted.get(name if rule.shares is None else rule.shares, Vocabulary())
    return Vocabulary(pa.array(rule.given, pa.string()), np.zeros(len(rule.given), np.int64), len(rule.given))


def fingerprint(folder: str, *others: bytes) -> str:
    """Returns a hash of what `fit` wrote, and of anything else that the graph depends on."""
    digest = hashlib.blake2b(b"".join(others), digest_size=16)
    for path in (ANALYSIS, table.FILE):
        digest.update(files.read(files.join(folder, path)))
    return digest.hexdigest()
