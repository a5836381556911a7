"""Says to tf.Transform, in its own terms, what the stored columns and the graph's outputs are."""

import copy
from collections.abc import Mapping

import pyarrow as pa
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig
from tfx_bsl.tfxio.tensor_representation_util import SetTensorRepresentationsInSchema

from beam_pipeline.rows.stored import wire_type
from recordmill_core.folder.graph import feature_spec
from recordmill_core.folder.tensors import Tensor
from recordmill_core.storage import Storage

_FEATURE_TYPES = {"bytes": schema_pb2.BYTES, "float": schema_pb2.FLOAT, "int64": schema_pb2.INT}
_DEFAULT_FIELDS = {"bytes": "bytes_value", "float": "float_value", "int64": "int_value"}


def _representation(name: str, storage: Storage) -> schema_pb2.TensorRepresentation:
    feature = feature_spec(storage)
    if isinstance(feature, tf.io.RaggedFeature):
        return schema_pb2.TensorRepresentation(ragged_tensor={"feature_path": {"step": [name]}})
    dense = {
        "column_name": name,
        "shape": {"dim": [{"size": size} for size in feature.shape]},
        "default_value": {_DEFAULT_FIELDS[storage.wire]: storage.absent},
    }
    return schema_pb2.TensorRepresentation(dense_tensor=dense)


def _representations(columns: Mapping[str, Storage]) -> dict[str, schema_pb2.TensorRepresentation]:
    return {name: _representation(name, storage) for name, storage in columns.items()}


def raw_schema(columns: Mapping[str, Storage]) -> schema_pb2.Schema:
    """Returns the schema of the records, from which `raw_feature_spec` comes."""
    features = [{"name": name, "type": _FEATURE_TYPES[storage.wire]} for name, storage in columns.items()]
    schema = schema_pb2.Schema(feature=features)
    SetTensorRepresentationsInSchema(schema, _representations(columns))
    return schema


def adapter_config(columns: Mapping[str, Storage]) -> TensorAdapterConfig:
    """Returns how record batches of the columns become tensors."""
    arrow_schema = pa.schema({name: wire_type(storage) for name, storage in columns.items()})
    return TensorAdapterConfig(arrow_schema, _representations(columns))


def with_id_ranges(outputs: schema_pb2.Schema, tensors: Mapping[str, Tensor]) -> schema_pb2.Schema:
    """Returns the outputs' schema with the range of each id, for `num_buckets_for_transformed_feature`."""
    schema = copy.deepcopy(outputs)
    for feature in schema.feature:
        if feature.name in tensors and (ids := tensors[feature.name].ids):
            feature.int_domain.CopyFrom(schema_pb2.IntDomain(min=0, max=ids - 1, is_categorical=True))
    return schema
