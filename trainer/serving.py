"""Exports the graph and the model, with any encoders, as one SavedModel that needs no code of recordmill's."""

import json
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder import graph
from recordmill_core.folder.contents import FORMAT_VERSION
from recordmill_core.folder.manifest import SAVED_MODEL, SIGNATURE, Column
from recordmill_core.names import signature_names
from recordmill_core.pretrained.extra import TEXT_OPERATIONS
from trainer.input.datasets import transform_graph
from trainer.input.folders import DataFolders
from trainer.input.pretrained import frozen_encoder
from trainer.model.heads import Network, predictions


def _input_spec(column: Column, name: str) -> tf.TensorSpec:
    dtype = tf.float64 if column.type == "float64" else graph.DTYPES[column.wire]
    return tf.TensorSpec([None, *[None] * column.is_list, *([column.size] if column.size else [])], dtype, name)


def _as_parsed(values: tf.Tensor, column: Column) -> tf.Tensor | tf.RaggedTensor:
    if not column.is_list:
        return graph.encoded(values, column)
    if column.type == "text":
        return tf.ragged.boolean_mask(values, tf.not_equal(values, ""))
    if not column.size:
        return tf.ragged.boolean_mask(values, tf.math.is_finite(values))
    return tf.ragged.boolean_mask(values, tf.reduce_all(tf.math.is_finite(values), 2)).merge_dims(1, 2)


def write_saved_model(
    model: Network,
    weights_of: keras.Model,
    data: DataFolders,
    thresholds: Mapping[str, list[float]],
    folder: str,
) -> None:
    """Writes saved_model/ and signature.json into a folder. `weights_of` is the Keras model inside `model`."""
    manifest, loaded = data.manifest, transform_graph(data)
    encoders = {name: frozen_encoder(data, name) for name in manifest.encodings if name in model.input}
    encode = {name: encoder.inputs_of if name in data.tuned else encoder.encode for name, encoder in encoders.items()}
    columns = manifest.served_columns
    names = signature_names(columns)
    specs = {name: _input_spec(column, names[name]) for name, column in columns.items()}

    def score(raw: graph.Tensors) -> graph.Tensors:
        first = next(iter(raw.values()))
        count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
        others = {name: graph.absent(column, count) for name, column in manifest.columns.items() if name not in raw}
        tensors = graph.apply(loaded, raw | others, manifest, encode)
        outputs = _unless_empty(model, {name: tensors[name] for name in model.input}, count)
        results = {column.source: raw[name] for name, column in columns.items() if column.kept}
        for name, target in manifest.targets.items():
            results[name], scores = predictions(target, outputs[name], thresholds.get(name) or [0.0] * target.width)
            results |= {} if scores is None else {f"{name}_score": scores}
            if target.task == "category" and f"{name}_scores" not in {*results, *manifest.targets}:
                results[f"{name}_scores"] = tf.nn.softmax(outputs[name])
        return results

    def serve(*inputs: tf.Tensor) -> graph.Tensors:
        return score({name: _as_parsed(values, columns[name]) for name, values in zip(columns, inputs, strict=True)})

    def serve_examples(examples: tf.Tensor) -> graph.Tensors:
        return score(graph.parse(examples, columns))

    module = tf.Module()
    module.graph, module.weights = loaded, [variable.value for variable in weights_of.variables]
    tokenizers = [encoder.tokenizer for encoder in encoders.values() if encoder.tokenizer]
    parts = [part for holder in (weights_of, *tokenizers) for part in tf.train.TrackableView(holder).descendants()]
    module.tables = [part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)]
    signatures = {
        "serving_default": tf.function(serve, autograph=False).get_concrete_function(*specs.values()),
        "serve_examples": tf.function(serve_examples, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.string, "examples")
        ),
    }
    module.other_variables = list(signatures["serve_examples"].variables)
    _refuse_python(signatures["serve_examples"].graph.as_graph_def())
    tf.saved_model.save(
        module,
        files.join(folder, SAVED_MODEL),
        signatures,
        tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    described = {
        "format_version": FORMAT_VERSION,
        "imports": [TEXT_OPERATIONS] if tokenizers else [],
        "inputs": {
            spec.name: {"column": columns[name].source, "type": columns[name].type} | _described(spec)
            for name, spec in specs.items()
        },
        "outputs": {
            name: _described(tensor) for name, tensor in signatures["serving_default"].structured_outputs.items()
        },
    }
    files.write(files.join(folder, SIGNATURE), json.dumps(described, indent=1, ensure_ascii=False))


def _unless_empty(model: Network, features: graph.Tensors, count: tf.Tensor) -> graph.Tensors:
    """On some CPUs, a convolution of no rows gives the wrong shape. So an empty batch does not reach the model."""
    run = tf.function(lambda given: dict(model(given, training=False)), autograph=False).get_concrete_function(features)
    outputs = run.structured_outputs.items()
    return dict(
        tf.cond(
            count > 0,
            lambda: run(features),
            lambda: {name: tf.zeros([0, *output.shape[1:]], output.dtype) for name, output in outputs},
        )
    )


def _refuse_python(definition: Any) -> None:
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    if any("PyFunc" in node.op for node in nodes):
        raise Error("the model calls Python, as `tf.numpy_function` does, so it would not run outside this process.")


def _described(tensor: tf.Tensor | tf.TensorSpec) -> dict[str, object]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}
