"""The `vocabulary` option: a list, a file with a token on each line, or a column of a table."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from beam_pipeline.kinds import side_tables
from beam_pipeline.parsing import spelling
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.sources.columns import ColumnSelection, fold
from recordmill_core import files
from recordmill_core.options import Text, Texts, base_folder

_HEADER = r"(?i)((class|label|display|category)[ _]?)?(names?|labels?|class(es)?|category|tokens?|words?)"


def _read(given: Any, info: ValidationInfo) -> Any:
    with side_tables.as_option_fault():
        if isinstance(given, Mapping):
            return _column(given, info)
        if not isinstance(given, str | os.PathLike):
            return given
        text = files.read_text(path := files.resolve(given, base_folder(info)))
    lines = [line.decode().strip() for line in text.rstrip().encode().splitlines()]
    if _is_table(files.name(path), lines, bool(info.data.get("indexed"))):
        raise ValueError(
            f"{files.name(path)} is a table, or may have a header. "
            f"Name its column, as in vocabulary: {{file: {files.name(path)}, column: NAME}}. "
            "A token on each line goes in a .txt file."
        )
    return lines


def _is_table(name: str, lines: Sequence[str], is_indexed: bool) -> bool:
    """A header would shift every id by one, and other columns would be part of each token."""
    if name.lower().endswith(".json") or len(lines) < 2:
        return name.lower().endswith(".json")
    is_named_so = name.lower().endswith((".csv", ".tsv"))
    if is_named_so and (is_indexed or re.fullmatch(_HEADER, lines[0].strip('"'))):
        return True
    if any(all(mark in line for line in lines) for mark in ("\t,;" if is_named_so else "\t")):
        return True
    starts = [found and int(found[1]) for found in (re.match(r"(\d{1,9})[,;: ]+\D", line) for line in lines[1:])]
    return len(starts) > 1 and any(starts == list(range(first, first + len(starts))) for first in range(3))


def _column(given: Mapping[str, Any], info: ValidationInfo) -> list[str]:
    """Returns a column in the order of another that numbers the rows from 0, or else in the order of the rows."""
    if given.keys() != {"file", "column"}:
        raise ValueError("a table is given as {file: PATH, column: NAME}.")
    columns = collections.defaultdict[str, list[str]](list)
    for block in side_tables.read_blocks(
        given["file"], ColumnSelection((name := str(given["column"]),), others=True), info
    ):
        for column, cells in block.items():
            columns[column] += spelling.tokens(cells, Faults()).fill_null("").to_pylist()
    tokens = columns.pop(name, [])
    numberings = {
        column: cells
        for column, cells in columns.items()
        if all(map(str.isdigit, cells)) and len(set(cells)) == len(tokens)
    }
    for numbers in numberings.values():
        if set(numbers) == set(map(str, range(len(tokens)))):
            return [token for _, token in sorted(zip(map(int, numbers), tokens, strict=True))]
    for column, numbers in numberings.items() if info.data.get("indexed") else ():
        if fold(column).endswith(("id", "index")) or max(map(int, numbers)) == len(tokens):
            raise ValueError(f"its {column!r} does not count from 0, as `indexed` does. Map the ids with `lookup`.")
    return tokens


def _distinct(tokens: list[str], info: ValidationInfo) -> list[str]:
    tokens = tokens if info.data["verbatim"] else spelling.spell_all(tokens)
    if not tokens:
        raise ValueError("it is empty.")
    if "" in tokens:
        raise ValueError(f"line {tokens.index('') + 1} is blank, which leaves the ids after it in doubt.")
    token, count = collections.Counter(tokens).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{token!r} is listed twice, so it would have two ids.")
    return tokens


GivenTokens = Annotated[
    list[Text], BeforeValidator(_read, json_schema_input_type=Texts | dict[str, Any]), AfterValidator(_distinct)
]
