"""Tells which tokens a graph knows, from its table's file: a model folder has no other copy of its vocabularies."""

import functools
from collections.abc import Callable
from typing import Self

import numpy as np
import pyarrow as pa

from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.folder.manifest import SAVED_MODEL, Description, ModelCard
from recordmill_core.process import import_tensorflow


class KnownTokens:
    """A graph's vocabularies. TensorFlow is imported, and the table read, only once they are asked about."""

    def __init__(self, spec: Spec, assets: Callable[[], str]) -> None:
        """`assets` gives the local folder that holds the table."""
        self._assets = assets
        # As `fitting.fit` fills the table: the features first, in order.
        self._slots = {
            name: slot for slot, name in enumerate(name for name, kind in spec.features.items() if kind.vocabulary_rule)
        }

    @classmethod
    def of(cls, description: Description, folder: str, spec: Spec) -> Self:
        inner = SAVED_MODEL if isinstance(description, ModelCard) else "transform_fn"
        return cls(spec, lambda: description.local_folder(folder, f"{inner}/assets"))

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        from beam_pipeline.analysis import table

        keys, _ = np.frombuffer(files.read(files.join(self._assets(), table.FILE)), "<i8").reshape(2, -1)
        return np.sort(keys)

    def has(self, feature: str) -> bool:
        """Tells whether a feature has a place in the table."""
        return feature in self._slots

    def marks(self, feature: str, tokens: pa.Array) -> np.ndarray:
        """Marks the tokens that a feature's vocabulary has."""
        import_tensorflow()
        from beam_pipeline.analysis import table

        keys = table.keys_of(tokens, self._slots[feature])
        return np.asarray(self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys)
