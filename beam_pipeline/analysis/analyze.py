"""Runs tf.Transform's AnalyzeDataset with one analyzer for all the features and labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.pvalue import AsDict, AsSingleton

from beam_pipeline.analysis import counting, fitting, schemas, user_transform
from beam_pipeline.analysis.building import GraphBuilder
from beam_pipeline.analysis.counting import TokenCounting
from beam_pipeline.analysis.statistics import Statistics
from beam_pipeline.kinds.measures import Vocabulary
from beam_pipeline.rows import stored
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder import graph
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Column
from recordmill_core.folder.staging import Scratch

_ANALYSIS = "analysis"


class SavedGraph(NamedTuple):
    """Where `Analyze` left its results, in the job's scratch folder."""

    folder: str
    """As tf.Transform saved it."""
    user_assets: Mapping[str, str]
    """The files of the vocabularies that the spec's `transform` made, by name."""
    analysis_folder: str
    """What `fitting.fit` wrote."""


class _Share(NamedTuple):
    """Some of a vocabulary's tokens."""

    max_size: int
    vocabulary: Vocabulary


class _KeepCommonest(beam.CombineFn):
    def create_accumulator(self) -> _Share:
        return _Share(0, Vocabulary())

    def add_input(self, total: _Share, share: _Share) -> _Share:
        max_size = max(total.max_size, share.max_size)
        return _Share(max_size, counting.merged(total.vocabulary, share.vocabulary, max_size))

    def merge_accumulators(self, shares: Iterable[_Share]) -> _Share:
        total = self.create_accumulator()
        for share in shares:
            total = self.add_input(total, share)
        return total

    def extract_output(self, total: _Share) -> Vocabulary:
        return counting.ordered(total.vocabulary, total.max_size)


def _add_up(bucket: int, paths: list[str], tokens: TokenCounting, scratch: Scratch) -> Iterator[tuple[str, _Share]]:
    scratch.check()
    for name, vocabulary in tokens.add_up(bucket, paths):
        yield name, _Share(tokens.limits[name].max_size, vocabulary)


def _fit(statistics: Statistics, vocabularies: Mapping[str, Vocabulary], spec: Spec, scratch: Scratch) -> np.ndarray:
    with scratch.guard():
        fitting.fit(spec, statistics.splits, vocabularies, scratch.temp(_ANALYSIS))
    return np.array(scratch.temp(_ANALYSIS).encode(), object)


class _Analyzer(beam.PTransform):
    """Gives the folder that holds the analysis.

    It reads the statistics that were taken in Arrow, not the tensors that tf.Transform would make of every row.
    """

    def __init__(self, statistics: beam.PCollection, spec: Spec, tokens: TokenCounting, scratch: Scratch) -> None:
        super().__init__()
        self._statistics, self._spec, self._tokens, self._scratch = statistics, spec, tokens, scratch

    def __reduce__(self) -> tuple[type["_Analyzer"], tuple[None, ...]]:
        # Workers trace the preprocessing_fn again, but never expand its analyzers.
        return _Analyzer, (None, None, None, None)

    def expand(self, batches: beam.PCollection) -> tuple[beam.PCollection]:
        count_files = self._statistics | "ListCounts" >> beam.Map(lambda statistics: sorted(statistics.count_files))
        vocabularies = (
            batches.pipeline
            | "Buckets" >> beam.Create(range(self._tokens.buckets))
            | "AddUpCounts" >> beam.FlatMap(_add_up, AsSingleton(count_files), self._tokens, self._scratch)
            | "KeepCommonest" >> beam.CombinePerKey(_KeepCommonest())
        )
        return (self._statistics | "Fit" >> beam.Map(_fit, AsDict(vocabularies), self._spec, self._scratch),)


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
    return map(pa.record_batch, stored.wire_blocks([path], columns))


class Analyze(beam.PTransform):
    """Takes a job's one `Statistics`, and gives one `SavedGraph`."""

    def __init__(
        self, spec: Spec, code: Code, columns: Mapping[str, Column], tokens: TokenCounting, scratch: Scratch
    ) -> None:
        super().__init__()
        self._spec, self._code, self._columns, self._tokens, self._scratch = spec, code, columns, tokens, scratch

    def expand(self, statistics: beam.PCollection) -> beam.PCollection:
        if self._spec.transform:
            paths = statistics | "ListShards" >> beam.FlatMap(lambda statistics: statistics.training_shards)
            batches = paths | beam.Reshuffle() | "ReadShards" >> beam.FlatMap(_read_batches, self._columns)
        else:
            batches = statistics.pipeline | "NoRows" >> beam.Create([]).with_output_types(pa.RecordBatch)
        analyzer = _Analyzer(statistics, self._spec, self._tokens, self._scratch)
        preprocessing_fn = _PreprocessingFn(self._spec, self._code, self._columns, self._scratch, analyzer)
        with tft_beam.Context(self._scratch.temp("tft")):
            saved, metadata = (batches, schemas.adapter_config(self._columns)) | tft_beam.AnalyzeDataset(
                preprocessing_fn
            )
        return saved | "Describe" >> beam.Map(SavedGraph, dict(metadata.asset_map or {}), self._scratch.temp(_ANALYSIS))
