"""Adds a block's rows to a split's statistics, and reads each feature's part of the sample back."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis.sample import sample_size
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.readers import TypedColumn
from recordmill_core import arrays

UNMATCHED = "unmatched"
"""The trait of a field with a lookup: the share of a row's keys that it lacks."""
_OF = "\0"  # Stands between a field's name and a trait's, in the sample's columns.


class BlockObserver:
    """Counts the missing values of a block's fields, and offers its rows to a sample."""

    def __init__(self, columns: Mapping[str, TypedColumn], kinds: Mapping[str, Kind], row_hashes: np.ndarray) -> None:
        self._columns, self._kinds, self._row_hashes = columns, kinds, row_hashes
        self._nulls = {
            name: arrays.nulls(column.values) for name, column in columns.items() if column.values.null_count
        }
        self._size = sample_size(len(columns))

    def add_to(self, statistics: SplitStatistics, rows: np.ndarray) -> None:
        """Adds the rows at these indices."""
        statistics.rows += len(rows)
        statistics.missing.update({name: np.count_nonzero(is_null[rows]) for name, is_null in self._nulls.items()})
        statistics.sample.offer(rows, self._row_hashes, self._size, self._sampled)

    def _sampled(self, rows: np.ndarray) -> dict[str, pa.Array]:
        sampled, indices = {}, pa.array(rows)
        for name, column in self._columns.items():
            kind, values = self._kinds[name], arrays.take(column.values, indices)
            if (kept := kind.sampled(values)) is not None:
                sampled[name] = kept
            traits = dict(kind.traits(values))
            if kind.lookup:
                traits[UNMATCHED] = kind.lookup.unmatched(column.stored.take(indices))
            sampled |= {name + _OF + trait: pa.array(measured, pa.float32()) for trait, measured in traits.items()}
        return sampled


class FeatureSample(NamedTuple):
    """One feature's part of a sample."""

    values: pa.Array | None
    """As `Kind.sampled` gave them."""
    traits: dict[str, np.ndarray]
    """Each for the rows that have it."""

    def numbers(self, kind: Kind) -> np.ndarray | None:
        """Returns its numbers as the records would round them, or its times in seconds; None for any other kind."""
        if self.values is not None and pa.types.is_timestamp(self.values.type):
            return arrays.numpy(self.values.drop_null().cast(pa.int64())) / 1e6
        if self.values is not None and pa.types.is_floating(self.values.type):
            return arrays.numpy(self.values.drop_null()).astype(kind.storage.type).astype(np.float64)
        return None


def feature_samples(statistics: SplitStatistics, features: Mapping[str, Kind]) -> dict[str, FeatureSample]:
    """Returns the sample of each feature that has one."""
    columns, samples = statistics.sample.columns(), dict[str, FeatureSample]()
    for key, cells in columns.items():
        name, is_trait, trait = key.rpartition(_OF) if key not in features else (key, "", "")
        if name in features:
            sample = samples.setdefault(name, FeatureSample(columns.get(name), {}))
            if is_trait:
                measured = arrays.numpy(cells).astype(np.float64)
                sample.traits[trait] = measured[np.isfinite(measured)]
    return samples
