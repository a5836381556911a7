"""Builds the transform graph from the analysis, kind by kind."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from beam_pipeline.analysis.fitting import Analysis
from beam_pipeline.analysis.table import Table
from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import FittedField
from beam_pipeline.kinds.lookup import Lookup
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.parsing.spelling_ops import spell
from beam_pipeline.spec.spec import Spec
from recordmill_core import records
from recordmill_core.folder import graph
from recordmill_core.folder.manifest import Column, plain_column


class GraphBuilder:
    """Builds the graph's outputs from the stored columns and the analysis in `folder`. It is the kinds' `Graph`."""

    def __init__(self, spec: Spec, columns: Mapping[str, Column], folder: str, inputs: graph.Tensors) -> None:
        self._spec, self._columns, self._inputs, self._analysis = spec, columns, inputs, Analysis.read(folder)
        self._table = tft.make_and_track_object(lambda: Table(folder), name="recordmill_table")
        self._outputs: graph.Tensors = {}

    def build(self) -> graph.Tensors:
        """Returns every feature's and label's tensors, by name."""
        inputs = {field: self._inputs[name] for name, column in self._columns.items() for field in column.fields}
        kinds, fields_by_kind = self._spec.fields, dict[type[Kind], list[FittedField]]()
        # A kind with ingredients needs the outputs of the others.
        for name in sorted(kinds, key=lambda name: bool(kinds[name].ingredients)):
            kind, values = kinds[name], inputs.get(name)
            if kind.lookup:
                values = self._looked_up(name, kind, kind.lookup, values)
            fields_by_kind.setdefault(type(kind), []).append(
                FittedField(name, kind, self._analysis.fitted[name], values)
            )
        for kind_class, fields in fields_by_kind.items():
            for field, outputs in zip(fields, kind_class.transform_all(fields, self), strict=True):
                self._outputs |= {name: outputs[suffix] for suffix, name in self._analysis.names[field.name].items()}
        return graph.shaped(self._outputs, self._analysis.tensors)

    def ids(self, names: Sequence[str], tokens: tf.Tensor) -> tf.Tensor:
        return self._table.find([self._analysis.slots[name] for name in names], tokens)

    def ingredient(self, name: str) -> tf.Tensor:
        if name in self._spec.features:
            return self._outputs[name]
        return spell(self._inputs[plain_column(self._columns, name)])

    def encoded(self, name: str) -> tf.Tensor:
        return next(
            tf.identity(self._inputs[stored]) for stored, column in self._columns.items() if column.encodes == name
        )

    def _looked_up(self, name: str, kind: Kind, lookup: Lookup, keys: tf.Tensor) -> tf.Tensor:
        """The graph holds each value as a record would, so a lookup serves every kind."""
        values, storage = kind.read(lookup.table, Faults()), kind.storage
        examples = tf.constant(records.serialized({"value": (values, storage)}, np.arange(len(values))))
        is_each_item = isinstance(keys, tf.RaggedTensor)
        places = self._table.find([self._analysis.lookup_slots[name]], keys.values if is_each_item else keys)
        found = graph.decoded(graph.parse(tf.gather(examples, places), {"value": storage})["value"], storage)
        return keys.with_values(found).merge_dims(1, 2) if is_each_item else found
