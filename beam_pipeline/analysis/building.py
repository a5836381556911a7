"""Builds the transform graph from the analysis, kind by kind."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from beam_pipeline.analysis.fitting import Analysis
from beam_pipeline.analysis.table import Table
from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import Bound
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.parsing.spelling_ops import spell
from beam_pipeline.rows.layout import Layout
from recordmill_core import records
from recordmill_core.folder import graph


class Builder:
    """What the kinds know as the `Graph`."""

    def __init__(self, layout: Layout, folder: str, inputs: graph.Tensors) -> None:
        self._layout, self._inputs, self._analysis = layout, inputs, Analysis.read(folder)
        self._table = tft.make_and_track_object(lambda: Table(folder), name="recordmill_table")
        self._outputs: graph.Tensors = {}

    def build(self) -> graph.Tensors:
        stored = {field: name for name, column in self._layout.columns.items() for field in column.fields}
        groups: dict[type[Kind], list[Bound]] = {}
        # A kind with ingredients needs the outputs of the others.
        for name, kind in sorted(self._layout.spec.fields.items(), key=lambda field: bool(field[1].ingredients())):
            values = self._inputs[stored[name]] if name in stored else None
            values = self._looked_up(name, kind, values) if kind.lookup else values
            groups.setdefault(type(kind), []).append(Bound(name, kind, self._analysis.fitted[name], values))
        for kind_type, group in groups.items():
            for bound, tensors in zip(group, kind_type.transform_all(group, self), strict=True):
                self._outputs |= dict(zip(self._analysis.names[bound.name], tensors, strict=True))
        return graph.shaped(self._outputs, self._analysis.tensors)

    def ids(self, names: Sequence[str], tokens: tf.Tensor) -> tf.Tensor:
        return self._table.find([self._analysis.slots[name] for name in names], tokens)

    def ingredient(self, name: str) -> tf.Tensor:
        if name in self._layout.spec.features:
            return self._outputs[name]
        return spell(self._inputs[self._layout.text_column(name)])

    def _looked_up(self, name: str, kind: Kind, keys: tf.Tensor) -> tf.Tensor:
        """The graph holds each value as a record would, so a lookup serves every kind."""
        assert kind.lookup
        values, storage = kind.read(kind.lookup.table, Faults()), kind.value_storage
        examples = tf.constant(records.serialized({"value": (values, storage)}, np.arange(len(values))))
        is_each_item = isinstance(keys, tf.RaggedTensor)
        places = self._table.find([self._analysis.lookup_slots[name]], keys.values if is_each_item else keys)
        found = graph.decoded(graph.parse(tf.gather(examples, places), {"value": storage})["value"], storage)
        return keys.with_values(found).merge_dims(1, 2) if is_each_item else found
