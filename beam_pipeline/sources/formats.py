"""The formats that can be read, and the file names that stand for them."""

import re

from beam_pipeline.sources.base import Source
from beam_pipeline.sources.delimited import Delimited
from beam_pipeline.sources.jsonl import JsonLines
from beam_pipeline.sources.parquet import Parquet
from beam_pipeline.sources.tfrecord import TFRecord
from recordmill_core import files
from recordmill_core.errors import Error

FORMATS: dict[str, tuple[type[Source], str]] = {
    "csv": (Delimited, r"\.[ct]sv\b"),
    "parquet": (Parquet, r"\.(parquet|pq)\b"),
    "jsonl": (JsonLines, r"\.(jsonl?|ndjson)\b"),
    "tfrecord": (TFRecord, r"tfrec|\.records?\b|^records-\d"),
}


def format_of(path: str) -> str:
    """Returns the format that a file's name implies. Delimited text goes by many names, so it is the default."""
    name = files.name(path).lower()
    if re.search(r"\.(xlsx?|ods|zip|bz2|xz|zst|avro|feather|pkl)$", name):
        raise Error(f"{path} is not in a format that recordmill reads. Save it as CSV, Parquet or JSON Lines.")
    return next((format for format, (_, pattern) in FORMATS.items() if re.search(pattern, name)), "csv")


def without_format(path: str) -> str:
    """Returns a path less the ending that says how the file is stored."""
    return re.sub(r"(\.([ct]sv|txt|parquet|pq|jsonl?|ndjson|tfrecords?|gz|snappy))+$", "", path, flags=re.IGNORECASE)
