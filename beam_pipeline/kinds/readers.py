"""Reads a source column for a kind: as it is, or by way of a lookup."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds.lookup import Lookup
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.sources import mixed
from recordmill_core import arrays
from recordmill_core.storage import TEXT, Storage

if TYPE_CHECKING:
    from beam_pipeline.kinds.base import Hints, Kind

AnyKind = TypeVar("AnyKind", bound="Kind", covariant=True)


class TypedColumn(NamedTuple):
    """One column of a block, as one kind reads it."""

    values: pa.Array
    stored: pa.Array
    """What the records hold: the same as `values`, but for a lookup, whose keys are stored."""
    faults: Faults

    @property
    def has_value(self) -> np.ndarray:
        """Marks the rows whose cell is there, can be read, and is in any vocabulary that the spec gives a label."""
        faulty = [fault.rows for fault in self.faults if not fault.is_read]
        return np.asarray(~np.logical_or.reduce([arrays.nulls(self.values), *faulty]))


class ColumnReader(Generic[AnyKind]):
    """Reads a column whose cells are the kind's values. Wherever it is a parameter, `folders` has each row's file's."""

    def __init__(self, kind: AnyKind) -> None:
        self.kind = kind

    @property
    def storage(self) -> Storage:
        """How the records hold the column."""
        return self.kind.storage

    @property
    def sharing_key(self) -> Hashable:
        """Equal for readers that can share one stored column."""
        return self.storage, repr(self.kind.reading_options)

    @property
    def other_folders(self) -> Sequence[str]:
        """The folders, beside the source's, that workers must be able to read."""
        return ()

    def infer_options(self, sample: pa.Array, hints: Hints) -> Kind:
        """Returns the kind with what the spec left open decided on a sample of the column."""
        return self.kind.infer_options(sample, hints)

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        """Returns the most that each row grows when it is read."""
        return 0

    def read(self, raw: pa.Array, folders: Iterable[str] = ()) -> TypedColumn:
        """Types a block's cells."""
        if not mixed.is_mixed(raw.type):
            return self._read_alike(raw, folders)
        parts = mixed.parts(raw)
        values, stored, faults = zip(*map(self._read_alike, parts, itertools.tee(folders, len(parts))), strict=True)
        return TypedColumn(mixed.merged(raw, values), mixed.merged(raw, stored), Faults(itertools.chain(*faults)))

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        """Types cells of one shape."""
        faults = Faults()
        values = self.kind.read(raw, faults)
        return TypedColumn(values, values, faults)


class LookupReader(ColumnReader[AnyKind]):
    """Reads a column whose cells are keys, each to be swapped for a value of the lookup's."""

    def __init__(self, kind: AnyKind, lookup: Lookup) -> None:
        super().__init__(kind)
        self.lookup = lookup

    @property
    def storage(self) -> Storage:
        return TEXT

    @property
    def sharing_key(self) -> Hashable:
        return TEXT, repr(())  # As a category's is.

    def infer_options(self, sample: pa.Array, hints: Hints) -> Kind:
        return self.kind.infer_options(self.lookup.table, hints)

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        return self.lookup.longest_value

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        faults = Faults()
        keys = self.kind.tokens(raw, faults)
        return TypedColumn(self.look_up(keys, faults), keys, faults)

    def look_up(self, keys: pa.Array, faults: Faults) -> pa.Array:
        """Swaps keys for typed values."""
        places, table_faults = self.lookup.find(keys), Faults()
        values = self.kind.read(self.lookup.table, table_faults)
        for fault in table_faults:
            faults.add_for(fault.rows[arrays.numpy(places)], fault._replace(reason=f"after the lookup, {fault.reason}"))
        return values.take(places)
