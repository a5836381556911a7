"""Finds the files that a job reads: the spec's own, those at another path, or a table in memory."""

import os
from collections.abc import Callable

from beam_pipeline import files
from beam_pipeline.folder.code import Code
from beam_pipeline.folder.staging import Scratch
from beam_pipeline.job.layout import Layout
from beam_pipeline.sources import frames
from beam_pipeline.sources.base import File
from beam_pipeline.sources.columns import Wanted
from beam_pipeline.sources.listing import list_files
from beam_pipeline.spec import Spec


def is_path(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def sources_of(
    spec: Spec, code: Code, data: object, scratch: Scratch, is_output: Callable[[str], bool] = lambda path: False
) -> tuple[Spec, list[File]]:
    """Returns the spec with `data` as its source, and the files to read."""
    if data is not None:
        paths = (data if isinstance(data, list | tuple) else [data]) if is_path(data) else []
        spec = spec.model_copy(
            update={"source": spec.source.model_copy(update={"path": list(map(files.resolve, paths))})}
        )
    if data is None or is_path(data):
        return spec, list_files(spec.source, is_output)
    names = Layout(spec, code, spec.splitter.reader()).sources
    table = frames.to_table(data, Wanted(names, frozenset(names), bool(spec.steps)))
    return spec, [frames.spill(table, scratch.temp("data.parquet"))]
