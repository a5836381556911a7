"""Feeds rows from the user's own Beam pipeline into `prepare`."""

import dataclasses
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_pipeline.prepare.encoding import check_installed, with_encoders
from beam_pipeline.prepare.plan import ENTRIES, Compression, Plan, Provenance, checked_code, plan_writing
from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.rows.inputs import sources_of
from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.temp_folder import choose_temp_folder
from beam_pipeline.sources import frames, tasks
from beam_pipeline.sources.base import File, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.spec.spec import Spec, SpecLike
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import Staging, stage
from recordmill_core.process import import_transform

_DICTS_AT_ONCE, _SPILL_BYTES = 8192, 32 << 20
_ASSUMED_WORKERS = 16


class _Spill(beam.DoFn):
    """Writes rows to Parquet files. A failed bundle's files are never named, so they are never read."""

    def __init__(self, selection: ColumnSelection, staging: Staging) -> None:
        self._selection, self._staging = selection, staging

    def start_bundle(self) -> None:
        self._dicts: list[Mapping[str, Any]] = []
        self._tables: list[pa.Table] = []

    def process(self, element: Any) -> Iterator[File]:
        with self._staging.guard():
            if not isinstance(element, Mapping):
                yield from self._add(element)
                return
        self._dicts.append(element)
        if len(self._dicts) == _DICTS_AT_ONCE:
            yield from self._add_dicts()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(beam.window.GlobalWindows.windowed_value, [*self._add_dicts(), *self._flush()])

    def _add_dicts(self) -> Iterator[File]:
        if dicts := self._dicts:
            self._dicts = []
            yield from self._add(dicts)

    def _add(self, rows: object) -> Iterator[File]:
        table = frames.to_table(rows, self._selection)
        if self._tables and table.schema != self._tables[0].schema:
            yield from self._flush()
        self._tables.append(table)
        if sum(held.nbytes for held in self._tables) > _SPILL_BYTES:
            yield from self._flush()

    def _flush(self) -> Iterator[File]:
        if tables := self._tables:
            self._tables = []
            yield frames.spill(pa.concat_tables(tables), self._staging.temp("rows", f"{uuid.uuid4().hex}.parquet"))


def _tasks(_: None, spilled: Sequence[File], encodes: bool) -> Iterator[tasks.Task]:
    if not spilled:
        raise Error("the PCollection has no rows, so the split 'train' is empty.")
    ordered = sorted(spilled, key=lambda file: file.path)
    sources = [dataclasses.replace(file, index=index, salt=index) for index, file in enumerate(ordered)]
    return tasks.batched(map(Part, sources), tasks.task_bytes(sources, encodes))


class Prepare(beam.PTransform):
    """`prepare` as a step of your own Beam pipeline.

    It takes a PCollection of dicts, or of Arrow record batches, and gives one that holds the path of the data folder
    once that is whole. The rows have no order, so the spec must split them by a `key` or a `column`.

    Args:
        spec: The path of a YAML spec, or a dict. Its `source` paths are not used.
        out: The folder to write.
        overwrite: Whether to replace a data set that is already in `out`.
        sample: A DataFrame of some rows, from which to infer what the spec leaves open. A spec with `steps` needs it.
        materialize: Whether to also write the records with the graph applied.
        compression: `"gzip"` to compress the records.

    Example:
        >>> with beam.Pipeline() as pipeline:
        ...     pipeline | beam.Create(rows) | recordmill.Prepare(spec, "data")
    """

    def __init__(
        self,
        spec: SpecLike,
        out: files.PathLike,
        overwrite: bool = False,
        sample: object = None,
        materialize: bool = False,
        compression: Compression = None,
    ) -> None:
        super().__init__()
        loaded = Spec.load(spec)
        if loaded.splitter.source_column is None and len(loaded.splitter.names) > 1:
            raise Error(
                "the rows of a PCollection have no place to be dealt out by. Give `split` a `key` or a `column`."
            )
        if loaded.steps and sample is None:
            raise Error("pass `sample`, a DataFrame of some rows, to show which columns the steps add.")
        check_installed(loaded)
        loaded, code = loaded.reading_from([]), checked_code(loaded)
        with stage(files.resolve(out), Manifest, overwrite, ENTRIES) as staging:
            sources = [] if sample is None else sources_of(loaded, code, sample, staging)[1].files
            layout, provenance = infer_layout(loaded, code, sources), Provenance(compression)
            layout = dataclasses.replace(layout, spec=with_encoders(layout.spec, staging, None))
            writing = plan_writing(layout, None, staging, _ASSUMED_WORKERS, provenance)
        # Any batch of dicts may lack a column, as long as some row has it.
        layout = dataclasses.replace(layout, optional=frozenset(layout.sources))
        self._writing = dataclasses.replace(writing, layout=layout)
        self._provenance, self._materialize = provenance, materialize

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        import_transform()
        from beam_pipeline.prepare.pipeline import WriteDataFolder

        writing, given = self._writing, rows.pipeline.options.get_all_options(drop_default=True)
        given["runner"] = type(rows.pipeline.runner).__name__
        flags, fields = Flags.of(given), writing.layout.spec.fields
        flags.check_paths(
            {"out": [writing.staging.out]} | {name: kind.reader.other_folders for name, kind in fields.items()}
        )
        temp = choose_temp_folder(flags, writing.staging)
        spilled = rows | "Spill" >> beam.ParDo(_Spill(writing.layout.reader.selection, writing.staging))
        plan = beam.FlatMap(_tasks, beam.pvalue.AsList(spilled), bool(writing.layout.spec.encodable))
        planned = rows.pipeline | beam.Create([None]) | "Plan" >> plan
        return planned | beam.Reshuffle() | WriteDataFolder(Plan(writing, self._provenance, self._materialize, temp))
