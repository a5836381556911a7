"""Runs tf.Transform's AnalyzeDataset with one analyzer for all the features and labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.pvalue import AsDict

from beam_pipeline.analysis import fitting, schemas, user_transform
from beam_pipeline.analysis.building import GraphBuilder
from beam_pipeline.analysis.statistics import Statistics
from beam_pipeline.kinds.measures import Vocabulary
from beam_pipeline.rows import stored
from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.folder import graph
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Column
from recordmill_core.folder.scratch import Scratch

_ANALYSIS = "analysis"


class SavedGraph(NamedTuple):
    """Where `Analyze` left its results, in the job's temporary folder."""

    folder: str
    """As tf.Transform saved it."""
    user_assets: Mapping[str, str]
    """The files of the vocabularies that the spec's `transform` made, by name."""
    analysis_folder: str
    """What `fitting.fit` wrote."""


def _fit(
    statistics: Statistics,
    vocabularies: Mapping[str, Vocabulary],
    spec: Spec,
    scratch: Scratch,
    folder: str,
    parent: str | None,
) -> np.ndarray:
    with scratch.guard(), files.built_locally(folder) as local:
        fitting.fit(spec, statistics.splits, vocabularies, local, parent)
    return np.array(folder.encode(), object)


class _Analyzer(beam.PTransform):
    """Stands for an analysis that was made from statistics taken in Arrow, not from tensors of every row."""

    def __init__(self, folder: beam.PCollection | None) -> None:
        super().__init__()
        self._folder = folder

    def __reduce__(self) -> tuple[type["_Analyzer"], tuple[None]]:
        # Workers trace the preprocessing_fn again, but never expand its analyzers.
        return _Analyzer, (None,)

    def expand(self, batches: beam.PCollection) -> tuple[beam.PCollection]:
        return (self._folder | "Analysis" >> beam.Map(lambda folder: folder),)


@dataclass(frozen=True)
class _PreprocessingFn:
    """tf.Transform traces it twice: to find the analyzers, and again with their results."""

    spec: Spec
    code: Code
    columns: Mapping[str, Column]
    scratch: Scratch
    analyzer: _Analyzer

    def __call__(self, raw: graph.Tensors) -> graph.Tensors:
        any_input = tf.nest.flatten(raw, expand_composites=True)[0]
        (folder,) = tft.experimental.ptransform_analyzer(
            [any_input], self.analyzer, [tf.string], [[]], name="recordmill"
        )
        is_analyzed = not tf.is_symbolic_tensor(folder)
        inputs = {}
        if is_analyzed or self.spec.transform:
            inputs = {name: graph.decoded(raw[name], column) for name, column in self.columns.items()}
        with self.scratch.guard():
            outputs = user_transform.run(self.spec, self.code, self.columns, inputs)
            if not is_analyzed:
                # Shapes depend on the analysis, so until there is one, a stand-in makes tf.Transform run it.
                return outputs | {"\0analysis": tf.fill(tf.shape(any_input)[:1], folder)}
            built = GraphBuilder(self.spec, self.columns, folder.numpy().decode(), inputs).build()
            labels = [name for name, column in self.columns.items() if self.spec.labels.keys() & column.fields]
            user_transform.check_outputs(outputs, built, {name: inputs[name] for name in labels})
        return built | outputs


def _read_batches(path: str, columns: Mapping[str, Column]) -> Iterator[pa.RecordBatch]:
    return map(pa.record_batch, stored.wire_blocks([stored.shard_part(path)], columns))


class Analyze(beam.PTransform):
    """Takes a job's one `Statistics` and its vocabularies by name, and gives one `SavedGraph`."""

    def __init__(
        self, spec: Spec, code: Code, columns: Mapping[str, Column], scratch: Scratch, temp: str, parent: str | None
    ) -> None:
        """`temp` is a folder that TensorFlow can reach from every worker. `parent` has a graph to extend."""
        super().__init__()
        self._spec, self._code, self._columns, self._scratch, self._temp = spec, code, columns, scratch, temp
        self._parent = parent

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        (statistics, vocabularies), analysis = inputs, files.join(self._temp, _ANALYSIS)
        if self._spec.transform:
            paths = statistics | "ListShards" >> beam.FlatMap(lambda statistics: statistics.training_shards)
            batches = paths | beam.Reshuffle() | "ReadShards" >> beam.FlatMap(_read_batches, self._columns)
        else:
            batches = statistics.pipeline | "NoRows" >> beam.Create([]).with_output_types(pa.RecordBatch)
        analyzer = _Analyzer(
            statistics
            | "Fit" >> beam.Map(_fit, AsDict(vocabularies), self._spec, self._scratch, analysis, self._parent)
        )
        preprocessing_fn = _PreprocessingFn(self._spec, self._code, self._columns, self._scratch, analyzer)
        with tft_beam.Context(self._temp):
            saved, metadata = (batches, schemas.adapter_config(self._columns)) | tft_beam.AnalyzeDataset(
                preprocessing_fn
            )
        return saved | "Describe" >> beam.Map(SavedGraph, dict(metadata.asset_map or {}), analysis)
