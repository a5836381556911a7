"""Writes predictions as Parquet, JSON Lines or CSV."""

import functools
import json
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from recordmill_core import arrays

# What a spreadsheet would run. A plain number with a sign is not a formula.
_FORMULA, _NUMBER = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])", r"^[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_NEEDS_ESCAPES = r'["\\\x00-\x1f]'


def _as_json(values: pa.Array) -> pa.Array:
    """Returns each value as JSON text, and null for a null."""
    if arrays.is_list(values.type):
        items, lengths = arrays.unnest(values)
        inner = pc.binary_join(arrays.nest(_as_json(items), lengths, arrays.nulls(values)), ", ")
        return pc.binary_join_element_wise("[", inner, "]", "")
    if pa.types.is_floating(values.type):
        values = arrays.blank(values, ~arrays.mask(pc.is_finite(values)))
    if not arrays.is_text(values.type):
        return values.cast(pa.string())
    is_odd = pc.match_substring_regex(values, _NEEDS_ESCAPES).fill_null(False)
    escaped = pa.array(
        [json.dumps(text, ensure_ascii=False) for text in values.filter(is_odd).to_pylist()], pa.string()
    )
    return pc.replace_with_mask(pc.binary_join_element_wise('"', values, '"', ""), is_odd, escaped)


def _defused(values: pa.Array) -> pa.Array:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    if arrays.is_list(values.type):
        return _as_json(values)
    if not arrays.is_text(values.type):
        return values
    is_formula = pc.and_not(pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)


def _write_parquet(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_jsonl(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    keys = [
        f"{', ' if index else '{'}{json.dumps(name, ensure_ascii=False)}: " for index, name in enumerate(schema.names)
    ]
    for table in tables:
        values = [_as_json(arrays.whole(column)).fill_null("null") for column in table.columns]
        lines = pc.binary_join_element_wise(
            *(piece for pair in zip(keys, values, strict=True) for piece in pair), "}\n", ""
        )
        file.write(pa.py_buffer(np.ascontiguousarray(arrays.unpack(lines)[0])))


def _write_csv(file: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    names = _defused(pa.array(schema.names)).to_pylist()
    write = functools.partial(pyarrow.csv.write_csv, output_file=file)
    write(pa.table([pa.array([], pa.string())] * len(names), names))
    for table in tables:
        cells = pa.table([_defused(arrays.whole(column)) for column in table.columns], names)
        write(cells, write_options=pyarrow.csv.WriteOptions(include_header=False))


WRITERS: dict[str, Callable[[pa.NativeFile, pa.Schema, Iterable[pa.Table]], None]] = {
    "parquet": _write_parquet,
    "jsonl": _write_jsonl,
    "csv": _write_csv,
}
