"""The formats that can be read, and the file names that stand for them."""

import re

from beam_pipeline.sources import whole_files
from beam_pipeline.sources.arrow import Arrow
from beam_pipeline.sources.base import Source
from beam_pipeline.sources.delimited import Delimited
from beam_pipeline.sources.jsonl import JsonLines
from beam_pipeline.sources.parquet import Parquet
from beam_pipeline.sources.tfrecord import TFRecord
from beam_pipeline.sources.workbook import Workbook
from recordmill_core import files
from recordmill_core.errors import Error

FORMATS: dict[str, tuple[type[Source], str]] = {
    whole_files.FORMAT: (whole_files.WholeFiles, whole_files.NAMES),
    "excel": (Workbook, r"\.(xls[xmb]?|ods)$"),
    "arrow": (Arrow, r"\.(arrows?|feather|ipc)$"),
    "csv": (Delimited, r"\.[ct]sv\b"),
    "parquet": (Parquet, r"\.(parquet|pq)\b"),
    "jsonl": (JsonLines, r"\.(jsonl?|ndjson)\b"),
    "tfrecord": (TFRecord, r"tfrec|\.records?\b|^records-\d"),
}
_COMPRESSED = "gz|bz2|zstd?|xz"
_NOT_READ = r"\.(zip|tgz|7z|rar|lz4|avro|orc|pkl|pickle|npy|npz|h5|rds|sqlite|db)$|\.(tar|array_record|riegeli)\b"


def format_of(path: str) -> str:
    """Returns the format that a file's name implies. Delimited text goes by many names, so it is the default."""
    name = files.name(path).lower()
    named = next((format for format, (_, pattern) in FORMATS.items() if re.search(pattern, name)), None)
    if named != "parquet" and re.search(_NOT_READ, name):
        raise Error(f"{path} is not in a format that recordmill reads. Unpack it, or save it as CSV or Parquet.")
    return named or "csv"


def is_compressed(path: str, format: str) -> bool:
    """Guesses, from its name, whether a file is much smaller than its rows."""
    return format in ("parquet", "excel") or bool(re.search(rf"\.({_COMPRESSED})$", path))


def without_format(path: str) -> str:
    """Returns a path less the ending that says how the file is stored."""
    endings = f"[ct]sv|txt|parquet|pq|jsonl?|ndjson|tfrecords?|arrow|feather|xlsx?|snappy|{_COMPRESSED}"
    return re.sub(rf"(\.({endings}))+$", "", path, flags=re.IGNORECASE)
