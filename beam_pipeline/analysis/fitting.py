"""Turns the job's statistics and vocabularies into everything that the graph is built from."""

import hashlib
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis import table
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import MAIN, Fitted
from beam_pipeline.kinds.measures import FieldStatistics, Vocabulary
from beam_pipeline.parsing.spelling import spell_all
from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder import vocabulary as vocabulary_file
from recordmill_core.folder.tensors import Tensor
from recordmill_core.names import plain_names, unused_name
from recordmill_core.storage import Entry

_FILE = "analysis.json"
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
        return cls.model_validate_json(files.read(files.join(folder, _FILE)))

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


def fit(spec: Spec, splits: Mapping[str, SplitStatistics], counted: Mapping[str, Vocabulary], folder: str) -> None:
    """Writes the analysis, the table's asset and the vocabulary files into a folder."""
    train, samples = splits["train"], splits["train"].sample.columns()
    fitted, tokens, lookups = {}, {}, {}
    for name, kind in spec.fields.items():
        vocabulary = _vocabulary(name, kind, counted)
        by_split = {split: found.measures[name] for split, found in splits.items() if name in found.measures}
        statistics = FieldStatistics(train.measures[name], by_split, samples.get(name, pa.nulls(0)), vocabulary)
        try:
            fitted[name] = kind.fit(statistics)
        except Error as error:
            raise Error(f"{spec.place(name)}: {error}") from None
        if train.missing[name] == train.rows:
            fitted[name].notes.append("is missing in every training row.")
        if (target := fitted[name].target) and target.task in ("category", "set"):
            tokens[name] = table.Slot(pa.array(target.classes, pa.string()), missing=())
        elif rule := kind.vocabulary_rule:
            tokens[name] = table.Slot(vocabulary.tokens, rule.missing)
        if kind.lookup:
            lookups[name] = table.Slot(pa.array(kind.lookup.values, pa.string()), spell_all(kind.missing))
    table.write_asset([*tokens.values(), *lookups.values()], folder)
    taken, file_names = {*spec.fields, *spec.keep}, plain_names(tokens)
    analysis = Analysis(
        fitted=fitted,
        names={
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
    files.write(files.join(folder, _FILE), analysis.model_dump_json(exclude_defaults=True))


def _vocabulary(name: str, kind: Kind, counted: Mapping[str, Vocabulary]) -> Vocabulary:
    if not (rule := kind.vocabulary_rule):
        return Vocabulary()
    if not rule.given:
        return counted.get(name if rule.shares is None else rule.shares, Vocabulary())
    return Vocabulary(pa.array(rule.given, pa.string()), np.zeros(len(rule.given), np.int64), len(rule.given))


def fingerprint(folder: str, *others: bytes) -> str:
    """Returns a hash of what `fit` wrote, and of anything else that the graph depends on."""
    digest = hashlib.blake2b(b"".join(others), digest_size=16)
    for path in (_FILE, table.FILE):
        digest.update(files.read(files.join(folder, path)))
    return digest.hexdigest()
