"""Small tables that a spec names beside its source, for a lookup or a vocabulary."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from pydantic import ValidationInfo

from beam_pipeline.sources import mixed
from beam_pipeline.sources.base import FAULT, ORIGIN, ROW, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays
from recordmill_core.errors import Error, StoreError
from recordmill_core.options import base_folder, check


@contextlib.contextmanager
def as_option_fault() -> Iterator[None]:
    """Turns an Error into what pydantic reports at the option's place in the spec."""
    try:
        yield
    except StoreError:
        raise
    except Error as error:
        raise ValueError(str(error).removeprefix("source: ")) from None


def read_blocks(source: Any, selection: ColumnSelection, info: ValidationInfo) -> list[dict[str, pa.Array]]:
    """Reads all of a source, which is given as the spec's own is. No row of it may be faulty."""
    options = check(
        SourceOptions, source if isinstance(source, Mapping) else {"path": source}, "file", base_folder(info)
    )
    reader, log, blocks = Reader(options, selection), ReadLog(), []
    for file in list_files(options).files:
        for table in reader.blocks([Part(file)], log):
            if (faulty := table.filter(table[FAULT].is_valid())).num_rows:
                raise Error(f"{file}, row {faulty[ROW][0].as_py() + 1}: {faulty[FAULT][0]}.")
            names = [name for name in table.column_names if name not in ORIGIN]
            blocks.append({name: mixed.shown(arrays.whole(table[name])) for name in names})
    log.check_found(set(selection.names) - selection.optional)
    return blocks
