"""Finds the files that a job reads: the spec's own, those at another path, or a table in memory."""

import os
from collections.abc import Callable

from beam_pipeline.rows.layout import Layout
from beam_pipeline.sources import frames
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import Listing, list_files
from beam_pipeline.spec.spec import Spec
from recordmill_core import files
from recordmill_core.folder.code import Code
from recordmill_core.folder.scratch import Scratch


def paths_in(data: object) -> list[str]:
    """Returns the path or paths that `data` is; none, if it is a table."""
    paths = data if isinstance(data, list | tuple) else [data]
    found = [files.resolve(path) for path in paths if isinstance(path, str | os.PathLike)]
    return found if len(found) == len(paths) else []


def table_selection(spec: Spec, code: Code, extra: tuple[str, ...] = ()) -> ColumnSelection:
    """Returns which columns of a table in memory to convert. One that it lacks is named later, as a file's would be."""
    names = Layout(spec, code, spec.splitter.kind(), extra=extra).sources
    return ColumnSelection(names, frozenset(names), others=bool(spec.steps))


def sources_of(
    spec: Spec,
    code: Code,
    data: object,
    scratch: Scratch | None,
    is_output: Callable[[str], bool] = lambda path: False,
    extra: tuple[str, ...] = (),
) -> tuple[Spec, Listing]:
    """Returns the spec with `data` as its source, and the files to read. With no `scratch`, a table stays in memory."""
    spec = spec if data is None else spec.reading_from(paths_in(data))
    if data is None or spec.source.path:
        return spec, list_files(spec.source, is_output)
    table = frames.to_table(data, table_selection(spec, code, extra))
    return spec, Listing([frames.spill(table, scratch.temp("data.parquet")) if scratch else frames.held(table)], {})
