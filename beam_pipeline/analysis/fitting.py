"""Turns the job's measures and vocabularies into everything that the graph is built from."""

import hashlib
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis import table
from beam_pipeline.kinds.base import Fitted
from beam_pipeline.kinds.measures import Findings, Vocabulary
from beam_pipeline.parsing.spelling import spell_all
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder import vocabulary
from recordmill_core.folder.tensors import Tensor
from recordmill_core.names import plain_names, unused_name
from recordmill_core.storage import Entry

_FILE = "analysis.json"
VOCABULARIES = "vocabularies"


class Analysis(Entry):
    fitted: dict[str, Fitted]
    names: dict[str, list[str]]
    """The names of each field's tensors."""
    slots: dict[str, int]
    """Where the table holds each field's tokens."""
    lookup_slots: dict[str, int]
    vocabularies: dict[str, str]
    """Their files, in VOCABULARIES."""

    @classmethod
    def read(cls, folder: str) -> Self:
        return cls.model_validate_json(files.read(files.join(folder, _FILE)))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {
            name: tensor.model_copy(update={"feature": field})
            for field, fitted in self.fitted.items()
            for name, tensor in zip(self.names[field], fitted.tensors.values(), strict=True)
        }


def fit(spec: Spec, tally: Tally, counted: Mapping[str, Vocabulary], folder: str) -> None:
    """Writes the analysis, the table's asset and the vocabulary files into a folder."""
    train, samples = tally.splits["train"], tally.splits["train"].sample.columns()
    fitted, tokens = {}, {}
    for name, kind in spec.fields.items():
        found = counted.get(name, Vocabulary())
        if given := kind.given_tokens:
            found = Vocabulary(pa.array(given, pa.string()), np.zeros(len(given), np.int64), len(given))
        by_split = {split: own.measures[name] for split, own in tally.splits.items() if name in own.measures}
        try:
            fitted[name] = kind.fit(Findings(train.measures[name], by_split, samples.get(name, pa.nulls(0)), found))
        except Error as error:
            raise Error(f"{spec.place(name)}: {error}") from None
        if train.missing[name] == train.rows:
            fitted[name].notes.append("is missing in every training row.")
        if (target := fitted[name].target) and target.task in ("category", "set"):
            tokens[name] = pa.array(target.classes, pa.string())
        elif kind.counting or given is not None:
            tokens[name] = found.tokens
    lookups = {name: kind.lookup for name, kind in spec.fields.items() if kind.lookup}
    entries = [table.Entries(own, spec.fields[name].blank_tokens) for name, own in tokens.items()]
    entries += [
        table.Entries(pa.array(lookup.values, pa.string()), spell_all(spec.fields[name].missing))
        for name, lookup in lookups.items()
    ]
    table.write_asset(entries, folder)
    taken, plain = {*spec.fields, *spec.keep}, plain_names(tokens)
    analysis = Analysis(
        fitted=fitted,
        names={
            name: [unused_name(name + end, taken) if end else name for end in own.tensors]
            for name, own in fitted.items()
        },
        slots={name: slot for slot, name in enumerate(tokens)},
        lookup_slots={name: slot for slot, name in enumerate(lookups, len(tokens))},
        vocabularies={
            name: vocabulary.write(own, files.join(folder, VOCABULARIES), plain[name]) for name, own in tokens.items()
        },
    )
    files.write(files.join(folder, _FILE), analysis.model_dump_json(exclude_defaults=True))


def fingerprint(folder: str, *others: bytes) -> str:
    """Returns a hash of what `fit` wrote, and of anything else that the graph depends on."""
    digest = hashlib.blake2b(b"".join(others), digest_size=16)
    for path in files.walk(folder, recursive=False):
        digest.update(files.read(files.join(folder, path)))
    return digest.hexdigest()
