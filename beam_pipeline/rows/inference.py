"""Infers, from a sample at launch, what the spec leaves open."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa

from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import Hints
from beam_pipeline.rows.layout import ColumnRequest, Layout
from beam_pipeline.rows.step_checks import cell_type, check_rows_stand_alone
from beam_pipeline.rows.typed import Files, TypedRows, cut_to_size
from beam_pipeline.sources import mixed
from beam_pipeline.sources.base import ORIGIN, File, Part
from beam_pipeline.sources.columns import NoColumn
from beam_pipeline.sources.reader import Reader, ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, files, threads
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code

_FILES, _CHECKED_ROWS = 16, 200


def read_sample(reader: Reader, sources: Sequence[File], log: ReadLog) -> list[pa.Table]:
    """Returns the first rows of files from all over the list: about an eighth of a block in all."""
    chosen = [file for file in sources if file.size]
    chosen = chosen[:: max(1, len(chosen) // _FILES)]
    reader = dataclasses.replace(reader, block_bytes=reader.block_bytes // 8 // min(4, len(chosen) or 1))

    def first_block(file: File) -> tuple[pa.Table | None, ReadLog]:
        return next(reader.blocks([Part(file)], file_log := ReadLog()), None), file_log

    firsts = threads.each(first_block, chosen, *(file.path for file in chosen))
    for _, file_log in firsts:
        log.add(file_log)
    return [block for block, _ in firsts if block is not None]


def join_samples(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Joins a column's samples. Where files, or its cells, give it different types, the commonest speaks for it."""
    by_type = collections.defaultdict(list)
    for cells in (part for column in columns for part in mixed.for_sample(arrays.whole(column))):
        if cells.null_count < len(cells):
            by_type[cells.type].append(cells)
    samples = [pa.concat_arrays(pieces) for pieces in by_type.values()]
    return max(samples, key=lambda sample: len(sample) - sample.null_count, default=pa.nulls(0))


@contextlib.contextmanager
def naming_spec_key(spec: Spec) -> Iterator[None]:
    """Adds, to the error about a column that a file lacks, where the spec asks for it."""
    try:
        yield
    except NoColumn as error:
        raise Error(f"{spec.place_of_column(error.column)}: {error}") from None


def infer_layout(
    spec: Spec,
    code: Code,
    sources: Sequence[File],
    to_predict: bool = False,
    spared: Collection[str] = (),
    extra: tuple[str, ...] = (),
) -> Layout:
    """Reads a sample, and decides each kind's open options and which columns the steps add.

    `to_predict`, no option is inferred: a row's answer depends on what training decided, never on the rows beside it.
    A file may lack a column whose every purpose is among those `spared`. `extra` are the layout's.
    """
    spec = spec.with_fields({name: _with_markers(kind, spec) for name, kind in spec.fields.items()})
    spec = spec.model_copy(update={"weight": spec.weight and _with_markers(spec.weight, spec)})
    split_kind = _with_markers(spec.splitter.kind(), spec).model_copy(update={"verbatim": spec.verbatim})
    layout = Layout(spec, code, None if to_predict else split_kind, to_predict=to_predict, extra=extra)
    needed = {request.source for request in layout.requests if request.purpose not in spared} | set(extra)
    optional = frozenset(layout.sources) - needed
    # Where there are steps, a column that no file has may be one that they add.
    layout = dataclasses.replace(layout, optional=frozenset(layout.sources) if spec.steps else optional)
    with naming_spec_key(spec):
        blocks = read_sample(layout.reader, sources, log := ReadLog())
    folders = dict.fromkeys(files.parent(file.path) for file in sources[:_FILES])
    hints = Hints([*folders, spec.base], spec.source.decimal)
    unfound = frozenset(layout.sources) - log.found if spec.steps else frozenset()
    if not to_predict:
        samples = {name: join_samples([block[name] for block in blocks]) for name in set(layout.sources) - unfound}
        layout = _with_options(layout, samples, hints)
    layout = dataclasses.replace(layout, optional=optional, derived=unfound)
    if not spec.steps:
        return layout
    layout = layout if to_predict else _with_step_inputs(layout, blocks)
    by_index = {file.index: file for file in sources}
    derived = _replayed_samples(layout, blocks, by_index) if to_predict else _derived_samples(layout, blocks, by_index)
    if not to_predict:
        layout = _with_options(layout, {name: join_samples(derived.get(name, [])) for name in unfound}, hints)
    # A column that the steps did not make may yet be in files that declare no columns; if not, the job will say so.
    return dataclasses.replace(layout, derived=frozenset(derived) if blocks else unfound)


def _with_markers(kind: Kind, spec: Spec) -> Kind:
    markers = list(dict.fromkeys([*kind.missing, *spec.source.missing]))
    return kind.model_copy(update={"missing": markers}) if markers else kind


def _with_options(layout: Layout, samples: Mapping[str, pa.Array], hints: Hints) -> Layout:
    """Infers the options of the sampled columns. What one shows, such as decimal commas, is evidence for the others."""
    requests = [
        request
        for request in layout.requests
        if request.source in samples and request.purpose not in ("kept", "crossed")
    ]

    def inferred(request: ColumnRequest, hints: Hints) -> Kind:
        try:
            return request.kind.reader.infer_options(samples[request.source], hints)
        except Error as error:
            spec = layout.spec
            place = spec.place_of_column(request.source) if request.field is None else spec.place(request.field)
            raise Error(f"{place}: {error}") from None

    kinds, all_hints = {}, hints
    for request in requests:
        with contextlib.suppress(Error):  # With the others' hints, it may be in no doubt.
            kinds[request] = inferred(request, hints)
            all_hints = kinds[request].add_hints(all_hints)
    kinds |= {
        request: inferred(request, all_hints) for request in requests if request not in kinds or all_hints != hints
    }
    fields = layout.spec.fields | {request.field: kind for request, kind in kinds.items() if request.field is not None}
    split_kind = next((kind for request, kind in kinds.items() if request.purpose == "split"), layout.split_kind)
    weight = next((kind for request, kind in kinds.items() if request.purpose == "weight"), layout.spec.weight)
    spec = layout.spec.with_fields(fields).model_copy(update={"weight": weight})
    return dataclasses.replace(layout, spec=spec, split_kind=split_kind)


def _with_step_inputs(layout: Layout, blocks: Sequence[pa.Table]) -> Layout:
    """Notes the type of each column that only the steps see. A reused graph's, and the first file's, come first."""
    step_inputs, named = dict(layout.spec.step_inputs), {*ORIGIN, *layout.sources}
    for block in blocks:
        for field in block.schema:
            if field.name not in named and (found := cell_type(field.type)):
                step_inputs.setdefault(field.name, found)
    return dataclasses.replace(layout, spec=layout.spec.model_copy(update={"step_inputs": step_inputs}))


def _replayed_samples(layout: Layout, blocks: Sequence[pa.Table], sources: Files) -> dict[str, list[pa.Array]]:
    """A column that the rows lack may be one that the steps add or, if they then fail, one that they read."""
    with contextlib.suppress(Error):
        return _derived_samples(layout, blocks, sources)
    try:
        return _derived_samples(dataclasses.replace(layout, derived=layout.derived - layout.optional), blocks, sources)
    except Error as error:
        for name in sorted(layout.derived - layout.optional):
            if repr(name) in str(error).rpartition("\n")[2]:
                raise Error(
                    f"{layout.spec.place_of_column(name)}: the data has no column {name!r}, so {error}"
                ) from None
        raise


def _derived_samples(layout: Layout, blocks: Sequence[pa.Table], sources: Files) -> dict[str, list[pa.Array]]:
    """Returns samples of the columns that the steps add."""

    def derive(block: pa.Table) -> dict[str, pa.Array]:
        rows = TypedRows(block.drop_columns(list(layout.derived)), layout, sources)
        frame = rows.run_steps()
        return rows.derived_columns([name for name in layout.derived if name in frame.columns or not len(frame)], frame)

    blocks = [next(cut_to_size(block, layout, sources)) for block in blocks]
    samples = collections.defaultdict(list)
    for block in blocks:
        for name, cells in derive(block).items():
            samples[name].append(cells)
    if samples and not layout.to_predict:
        check_rows_stand_alone(derive, blocks[0][:_CHECKED_ROWS])
    return samples
