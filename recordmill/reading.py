"""Reads a data folder's stored rows into pandas."""

import concurrent.futures

import pandas as pd
import pyarrow as pa

from beam_pipeline.rows import stored
from beam_pipeline.sources.frames import to_frame
from recordmill_core import files
from recordmill_core.folder.manifest import Manifest


def read(out: files.PathLike, split: str = "train") -> pd.DataFrame:
    """Reads a split's rows as they are stored, before the graph.

    Args:
        out: A data folder.
        split: The split to read. All of it is held in memory.

    Returns:
        A DataFrame with the stored features, labels and kept columns. A missing value is null.

    Raises:
        Error: The folder is damaged, or has no such split.

    Example:
        >>> recordmill.read("data", "test").topic.value_counts()
    """
    folder = files.resolve(out)
    manifest = Manifest.read(folder)
    paths = manifest.check_files(folder, manifest.split(split).files)
    with concurrent.futures.ThreadPoolExecutor(pa.cpu_count()) as pool:
        tables = [
            table
            for blocks in pool.map(lambda path: list(stored.tables([stored.shard_part(path)], manifest.columns)), paths)
            for table in blocks
        ]
    table = pa.concat_tables(tables or [stored.no_rows(manifest.columns)])
    return to_frame(dict(zip(table.column_names, table.columns, strict=True)))
