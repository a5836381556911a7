"""Runs tf.Transform's AnalyzeDataset with one analyzer for all the features and labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.pvalue import AsDict, AsSingleton
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig
from tfx_bsl.tfxio.tensor_representation_util import SetTensorRepresentationsInSchema

from beam_pipeline.analysis import counting, fitting, user_transform
from beam_pipeline.analysis.building import Builder
from beam_pipeline.kinds.measures import Vocabulary
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.prepare.writing import Plan
from beam_pipeline.rows import stored
from recordmill_core.folder import graph
from recordmill_core.storage import Storage

_FEATURE_TYPES = {"bytes": schema_pb2.BYTES, "float": schema_pb2.FLOAT, "int64": schema_pb2.INT}
_DEFAULT_FIELDS = {"bytes": "bytes_value", "float": "float_value", "int64": "int_value"}
Share = tuple[int, Vocabulary]  # With the `max_size` of the vocabulary that it is part of.


def _representation(name: str, storage: Storage) -> schema_pb2.TensorRepresentation:
    if storage.is_list:
        return schema_pb2.TensorRepresentation(ragged_tensor={"feature_path": {"step": [name]}})
    shape = {"dim": [{"size": storage.size}] if storage.size else []}
    default = {_DEFAULT_FIELDS[storage.wire]: storage.absent}
    return schema_pb2.TensorRepresentation(dense_tensor={"column_name": name, "shape": shape, "default_value": default})


def raw_schema(columns: Mapping[str, Storage]) -> schema_pb2.Schema:
    schema = schema_pb2.Schema(
        feature=[{"name": name, "type": _FEATURE_TYPES[own.wire]} for name, own in columns.items()]
    )
    SetTensorRepresentationsInSchema(schema, {name: _representation(name, own) for name, own in columns.items()})
    return schema


class _Commonest(beam.CombineFn):
    def create_accumulator(self) -> Share:
        return 0, Vocabulary()

    def add_input(self, accumulator: Share, share: Share) -> Share:
        most = max(accumulator[0], share[0])
        return most, counting.merged(accumulator[1], share[1], most)

    def merge_accumulators(self, shares: Iterable[Share]) -> Share:
        total = self.create_accumulator()
        for share in shares:
            total = self.add_input(total, share)
        return total

    def extract_output(self, accumulator: Share) -> Vocabulary:
        return counting.ordered(accumulator[1], accumulator[0])


def _add_up(bucket: int, spills: list[str], plan: Plan) -> Iterator[tuple[int, Share]]:
    plan.staging.check()
    limits = dict(enumerate(plan.counted.values()))
    for slot, share in counting.add_up(bucket, spills, limits):
        yield slot, (limits[slot][0], share)


def _fit(tally: Tally, vocabularies: Mapping[int, Vocabulary], plan: Plan) -> np.ndarray:
    with plan.staging.guard():
        counted = {name: vocabularies.get(slot, Vocabulary()) for slot, name in enumerate(plan.counted)}
        fitting.fit(plan.layout.spec, tally, counted, plan.analysis_folder)
    return np.array(plan.analysis_folder.encode(), object)


class _Analyzer(beam.PTransform):
    """Gives the folder that holds the analysis.

    It reads the measures that were taken in Arrow, not the tensors that tf.Transform would make of every row.
    """

    def __init__(self, plan: Plan | None = None, tally: beam.PCollection | None = None) -> None:
        super().__init__()
        self._plan, self._tally = plan, tally

    def __reduce__(self) -> tuple[type["_Analyzer"], tuple[()]]:
        # Workers trace the preprocessing_fn again, but never expand its analyzers.
        return _Analyzer, ()

    def expand(self, batches: beam.PCollection) -> tuple[beam.PCollection]:
        assert self._plan and self._tally
        spills = self._tally | "ListCounts" >> beam.Map(lambda tally: sorted(tally.spills))
        vocabularies = (
            batches.pipeline
            | "Buckets" >> beam.Create(range(self._plan.buckets))
            | "AddUpCounts" >> beam.FlatMap(_add_up, AsSingleton(spills), self._plan)
            | "KeepCommonest" >> beam.CombinePerKey(_Commonest())
        )
        return (self._tally | "Fit" >> beam.Map(_fit, AsDict(vocabularies), self._plan),)


@dataclass(frozen=True)
class _Preprocessing:
    plan: Plan
    analyzer: _Analyzer

    def __call__(self, raw: graph.Tensors) -> graph.Tensors:
        layout = self.plan.layout
        first = tf.nest.flatten(raw, expand_composites=True)[0]
        (folder,) = tft.experimental.ptransform_analyzer([first], self.analyzer, [tf.string], [[]], name="recordmill")
        is_bound = not tf.is_symbolic_tensor(folder)
        inputs = {
            name: graph.decoded(raw[name], column)
            for name, column in layout.columns.items()
            if is_bound or layout.spec.transform
        }
        with self.plan.staging.guard():
            outputs = user_transform.run_transform(layout, inputs)
            if not is_bound:
                # Shapes depend on the analysis, so until there is one, a stand-in makes tf.Transform run it.
                return outputs | {"\0analysis": tf.fill(tf.shape(first)[:1], folder)}
            built = Builder(layout, folder.numpy().decode(), inputs).build()
            labels = {
                name: inputs[name] for name, own in layout.columns.items() if layout.spec.labels.keys() & own.fields
            }
            user_transform.check_outputs(outputs, built, labels)
        return built | outputs


def _batches(path: str, plan: Plan) -> Iterator[pa.RecordBatch]:
    for columns in stored.wire_blocks([plan.staging.new(path)], plan.layout.columns):
        yield pa.record_batch(columns)


class Analyze(beam.PTransform):
    """From the job's tally to the folder of the saved graph, paired with the names of the user's vocabulary files."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def expand(self, tally: beam.PCollection) -> beam.PCollection:
        plan, columns = self._plan, self._plan.layout.columns
        if plan.layout.spec.transform:
            paths = tally | "ListShards" >> beam.FlatMap(
                lambda tally: [own.path for own in tally.splits["train"].shards]
            )
            batches = paths | beam.Reshuffle() | "ReadShards" >> beam.FlatMap(_batches, plan)
        else:
            batches = tally.pipeline | "NoRows" >> beam.Create([]).with_output_types(pa.RecordBatch)
        config = TensorAdapterConfig(
            pa.schema({name: pa.large_list(stored.WIRE_TYPES[own.wire]) for name, own in columns.items()}),
            {name: _representation(name, own) for name, own in columns.items()},
        )
        with tft_beam.Context(plan.staging.temp("tft")):
            saved, metadata = (batches, config) | tft_beam.AnalyzeDataset(_Preprocessing(plan, _Analyzer(plan, tally)))
        return saved | "PairWithAssets" >> beam.Map(lambda path, assets: (path, assets), dict(metadata.asset_map or {}))
