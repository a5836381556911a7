"""Decides, on a sample at launch, what the spec leaves open."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import Hints
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.step_checks import cell_type, check_rows_stand_alone
from beam_pipeline.rows.typed import TypedRows, cut_to_size
from beam_pipeline.sources.base import ORIGIN, File, Part
from beam_pipeline.sources.columns import NoColumn
from beam_pipeline.sources.reader import Reader, ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, files
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code

_FILES, _CHECKED_ROWS = 16, 200


def read_sample(reader: Reader, sources: Sequence[File], log: ReadLog) -> list[pa.Table]:
    """Returns the first rows of files from all over the list: about an eighth of a block in all."""
    chosen = [file for file in sources if file.size]
    chosen = chosen[:: max(1, len(chosen) // _FILES)]
    reader = dataclasses.replace(reader, block_bytes=reader.block_bytes // 8 // min(4, len(chosen) or 1))
    return [block for file in chosen if (block := next(reader.blocks([Part(file)], log), None)) is not None]


def joined(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Joins a column's samples. Where files give it different types, the commonest speaks for it."""
    by_type = collections.defaultdict(list)
    for cells in columns:
        if cells.null_count < len(cells):
            by_type[cells.type].append(arrays.whole(cells))
    return pa.concat_arrays(max(by_type.values(), key=len)) if by_type else pa.nulls(0)


@contextlib.contextmanager
def placing_columns(spec: Spec) -> Iterator[None]:
    """Says where the spec asks for a column that a file lacks."""
    try:
        yield
    except NoColumn as error:
        raise Error(f"{spec.place_of_column(error.column)}: {error}") from None


def settle(spec: Spec, code: Code, sources: Sequence[File], to_predict: bool = False) -> Layout:
    markers = {name: _with_markers(kind, spec) for name, kind in spec.fields.items()}
    decider = _with_markers(spec.splitter.reader(), spec).model_copy(update={"verbatim": spec.verbatim})
    layout = Layout(spec.with_fields(markers), code, None if to_predict else decider, to_predict=to_predict)
    unneeded = spec.labels if to_predict else {}
    optional = frozenset(layout.sources) - {use.source for use in layout.uses if use.field not in unneeded}
    layout = dataclasses.replace(layout, optional=frozenset(layout.sources) if spec.steps else optional)
    log = ReadLog()
    with placing_columns(spec):
        blocks = read_sample(layout.reader, sources, log)
    hints = Hints(
        [*dict.fromkeys(files.parent(file.path) for file in sources[:_FILES]), spec.base], spec.source.decimal
    )
    unfound = frozenset(layout.sources) - log.found if spec.steps else frozenset()
    samples = {name: joined([block[name] for block in blocks]) for name in layout.sources if name not in unfound}
    layout = dataclasses.replace(_settled(layout, samples, hints), optional=optional, derived=unfound)
    if not spec.steps:
        return layout
    if not to_predict:
        layout = _with_step_inputs(layout, blocks)
    made = _run_steps(layout, blocks, {file.index: file for file in sources})
    layout = _settled(layout, {name: joined(made.get(name, [])) for name in unfound}, hints)
    # A column that the steps did not make may yet be in files that declare no columns; if not, the job will say so.
    return dataclasses.replace(layout, derived=frozenset(made) if made or blocks else unfound)


def _with_step_inputs(layout: Layout, blocks: Sequence[pa.Table]) -> Layout:
    fields = [field for block in reversed(blocks) for field in block.schema if field.name not in ORIGIN]
    types = {
        field.name: kind for field in fields if field.name not in layout.sources and (kind := cell_type(field.type))
    }
    return dataclasses.replace(
        layout, spec=layout.spec.model_copy(update={"step_inputs": types | layout.spec.step_inputs})
    )


def _run_steps(layout: Layout, blocks: Sequence[pa.Table], sources: Mapping[int, File]) -> dict[str, list[pa.Array]]:
    """Returns samples of the columns that the steps add."""

    def derive(block: pa.Table) -> dict[str, pa.Array]:
        rows = TypedRows(block.drop_columns(list(layout.derived)), layout, sources)
        kept, frame = rows.run_steps()
        return rows.derive([name for name in layout.derived if name in frame.columns or not len(kept)], kept, frame)

    blocks = [next(cut_to_size(block, layout, sources)) for block in blocks]
    made = collections.defaultdict(list)
    for block in blocks:
        for name, cells in derive(block).items():
            made[name].append(cells)
    if made and not layout.to_predict:
        check_rows_stand_alone(derive, blocks[0][:_CHECKED_ROWS])
    return made


def _with_markers(kind: Kind, spec: Spec) -> Kind:
    markers = list(dict.fromkeys([*kind.missing, *spec.source.missing]))
    return kind.model_copy(update={"missing": markers}) if markers else kind


def _settled(layout: Layout, samples: Mapping[str, pa.Array], hints: Hints) -> Layout:
    """Settles the uses of the sampled columns. One column's decimal commas are evidence for the others."""
    if layout.to_predict:  # A row's answer depends on what training decided, never on the rows beside it.
        return layout
    uses = [use for use in layout.uses if use.source in samples and (use.field is not None or not use.is_stored)]
    results = [_attempt(use.kind, samples[use.source], hints) for use in uses]
    if any(getattr(result, "decimal", None) == "," for result in results):
        hints = dataclasses.replace(hints, has_decimal_commas=True)
        results = [_attempt(use.kind, samples[use.source], hints) for use in uses]
    fields, decider = layout.spec.fields, layout.decider
    for use, result in zip(uses, results, strict=True):
        if isinstance(result, Kind) and use.field is None:
            decider = result
        elif isinstance(result, Kind) and use.field is not None:
            fields[use.field] = result
        else:
            place = layout.spec.place_of_column(use.source) if use.field is None else layout.spec.place(use.field)
            raise Error(f"{place}: {result}")
    return dataclasses.replace(layout, spec=layout.spec.with_fields(fields), decider=decider)


def _attempt(kind: Kind, sample: pa.Array, hints: Hints) -> Kind | Error:
    try:
        return kind.infer_options(sample, hints)
    except Error as error:
        return error
