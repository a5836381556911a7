"""tf.Transform on Beam: python peer_transform.py WORKLOAD FOLDER OUT {documented,tuned} [WORKERS].

`documented` is what its guide shows. `tuned` adds what an expert would: big batches, numbers
packed into one analyzer, and unit weights, which make tft.vocabulary count inside each batch.
Neither splits, validates or profiles the rows, so both do less than `recordmill prepare`.
"""

import sys
import tempfile

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from tfx_bsl.coders import example_coder
from tfx_bsl.public import tfxio

NUMBERS = [f"i{n}" for n in range(13)]
CATEGORIES = [f"c{n}" for n in range(26)]
STRING = tf.io.FixedLenFeature([], tf.string)
workload, folder, out, style = sys.argv[1:5]
workers = int(sys.argv[5]) if sys.argv[5:] else 2
tuned = style == "tuned"


def to_ids(tokens, name: str, top_k: int | None = None):
    flat = tokens.flat_values if isinstance(tokens, tf.RaggedTensor) else tokens
    weights = tf.ones_like(flat, tf.float32) if tuned else None
    vocabulary = tft.vocabulary(flat, top_k=top_k, weights=weights, vocab_filename=name)
    return tft.apply_vocabulary(tokens, vocabulary, num_oov_buckets=1)


def dense(column: tf.SparseTensor, default) -> tf.Tensor:
    one_wide = tf.SparseTensor(column.indices, column.values, [column.dense_shape[0], 1])
    return tf.squeeze(tf.sparse.to_dense(one_wide, default), 1)


def clicks(raw: dict) -> dict:
    outputs = {name: to_ids(dense(raw[name], ""), name, 100_000) for name in CATEGORIES}
    if tuned:
        numbers = tf.stack([dense(raw[name], float("nan")) for name in NUMBERS], 1)
        scaled = tft.scale_to_z_score(numbers, elementwise=True)
        outputs["numbers"] = tf.where(tf.math.is_nan(scaled), 0.0, scaled)
    else:
        outputs |= {name: dense(tft.scale_to_z_score(raw[name]), 0.0) for name in NUMBERS}
    return outputs | {"label": raw["label"]}


def reviews(raw: dict) -> dict:
    words = tf.strings.split(tf.strings.lower(raw["text"], encoding="utf-8"))
    return {"text": to_ids(words, "text", 50_000), "tags": to_ids(tf.strings.split(raw["tags"], "|"), "tags")}


def embeddings(raw: dict) -> dict:
    data = tf.reshape(tf.io.decode_raw(raw["data"], tf.float32), [-1, 1024])
    return {"data": data, "sound": to_ids(raw["sound"], "sound")}


preprocessing_fn, columns = {
    "clicks": (
        clicks,
        {"label": tf.io.FixedLenFeature([], tf.int64)}
        | {name: tf.io.VarLenFeature(tf.float32) for name in NUMBERS}
        | {name: tf.io.VarLenFeature(tf.string) for name in CATEGORIES},
    ),
    "reviews": (reviews, {"text": STRING, "tags": STRING}),
    "embeddings": (embeddings, {"data": STRING, "sound": STRING}),
}[workload]
schema = tft.DatasetMetadata.from_feature_spec(columns).schema
options = PipelineOptions(
    [],
    runner="FnApiRunner",
    direct_num_workers=workers,
    direct_running_mode="multi_processing" if workers > 1 else "in_memory",
    pipeline_type_check=False,
)
batch_size = 20_000 if tuned else None

with tempfile.TemporaryDirectory() as temp, beam.Pipeline(options=options) as p, tft_beam.Context(temp):
    if workload == "embeddings":
        source = tfxio.TFExampleRecord(f"{folder}/data-*.tfrecord", schema=schema, telemetry_descriptors=["peer"])
    else:
        source = tfxio.CsvTFXIO(
            f"{folder}/data.csv", list(columns), skip_header_lines=1, schema=schema, telemetry_descriptors=["peer"]
        )
    batches = p | "Read" >> source.BeamSource(batch_size)
    transform_fn = (batches, source.TensorAdapterConfig()) | tft_beam.AnalyzeDataset(preprocessing_fn)
    transform_fn | tft_beam.WriteTransformFn(out)
    if workload == "embeddings":  # Packed bytes become float lists only by way of the graph.
        again = (p | "ReadAgain" >> source.BeamSource(batch_size), source.TensorAdapterConfig())
        transformed, _ = (again, transform_fn) | tft_beam.TransformDataset(output_record_batches=True)
        batches = transformed | beam.Keys()
    (
        batches
        | beam.FlatMap(lambda batch: example_coder.RecordBatchToExamples(batch))
        | beam.io.WriteToTFRecord(f"{out}/records")
    )
