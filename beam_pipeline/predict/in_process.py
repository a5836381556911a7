"""Scores rows in this process: once, with `predict`, or again and again, with a `Predictor`."""

from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from beam_pipeline.drift.new_rows import NewRows
from beam_pipeline.predict.model import LoadedModel, Model
from beam_pipeline.predict.scoring import Scoring
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.rows.inputs import paths_in, table_selection
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.old_graph import Reading
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources import frames
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.listing import Listing
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.sources.tasks import Task
from recordmill_core import arrays, files, progress
from recordmill_core.errors import Error
from recordmill_core.options import FunctionRef
from recordmill_core.process import borrowing_process

_LAYOUTS = 64


@borrowing_process()
def predict(
    model_dir: files.PathLike, data: object, steps: Sequence[FunctionRef] | None = None, *, top: int | None = None
) -> pd.DataFrame:
    """Scores rows with a model folder, in this process. For data that does not fit in memory, use the command.

    It warns of each column that `check` would name.

    Args:
        model_dir: A folder that `train` wrote.
        data: A path, a DataFrame, a list of dicts, or any table that exports Arrow. Its labels may be absent.
        steps: The spec's `steps` again, where they were callables, which a folder never stores.
        top: Also give this many of the likeliest classes, best first, as `<label>_top` and `<label>_top_scores`.

    Returns:
        A row for each row of `data`, in order and with a DataFrame's own index: the kept columns, `<label>`, for
        classes `<label>_score`, and `error`, which says why a row could not be scored.

    Raises:
        Error: The folder is not a whole model, or the data lacks a column or cannot be read.

    Example:
        >>> recordmill.predict("model", "new.csv")[["topic", "topic_score"]]
    """
    model = Model.open(files.resolve(model_dir))
    scoring, reading, new_rows = Scoring(model, top), Reading.of(model.folder, model.card, steps), NewRows()
    layout = reading.layout(listing := reading.listing(data))
    blocks = new_rows.read(Task(tuple(map(Part, listing.files))), layout, scoring.output_bytes)
    frame = _predictions(blocks, scoring, model.load(), data)
    progress.warn_from_python(finding.message for finding in new_rows.conclude(layout, model.folder, model.card))
    return frame


class Predictor:
    """A model that is loaded once, and scores cells as a file has them. It is safe to call from threads.

    Args:
        model_dir: A folder that `train` wrote.
        steps: The spec's `steps` again, where they were callables, which a folder never stores.

    Example:
        >>> predictor = recordmill.Predictor("model")
        >>> predictor.predict([{"ticket": "T-1", "message": "Where is it?", "plan": "pro", "amount": "1,250.00"}])
    """

    def __init__(self, model_dir: files.PathLike, steps: Sequence[FunctionRef] | None = None) -> None:
        model = Model.open(files.resolve(model_dir))
        self._reading, self._scoring, self._model = (
            Reading.of(model.folder, model.card, steps),
            Scoring(model),
            model.load(),
        )
        self._selection = table_selection(self._reading.spec, self._reading.code)
        self._layouts: dict[tuple[str, ...], Layout] = {}
        """By the columns that the rows came with, which decide those that the steps must add."""

    def predict(self, rows: object, top: int | None = None) -> pd.DataFrame:
        """Returns what `recordmill.predict` would for a DataFrame or a list of dicts, but gives no warnings."""
        if paths_in(rows):
            raise Error("a Predictor takes a DataFrame or a list of dicts, not a path. For a file, call predict.")
        scoring = self._scoring if top is None else Scoring(self._scoring.model, top)
        if isinstance(rows, Sequence) and not rows:
            return _predictions([], scoring, self._model, rows)
        file = frames.held(table := frames.to_table(rows, self._selection))
        layout = self._layouts.get(columns := tuple(table.column_names)) or self._reading.layout(Listing([file], {}))
        with naming_spec_key(layout.spec):
            blocks = layout.reader.blocks([Part(file)], ReadLog())
            typed = typed_blocks(blocks, layout, {file.index: file}, scoring.output_bytes)
            frame = _predictions(typed, scoring, self._model, rows)
        # Rows that all failed may not have shown what the steps add.
        if columns not in self._layouts and len(self._layouts) < _LAYOUTS and frame["error"].isna().any():
            self._layouts[columns] = layout
        return frame


def _predictions(blocks: Iterable[TypedRows], scoring: Scoring, model: LoadedModel, data: object) -> pd.DataFrame:
    # Block by block, since joining the tables first would hold every score twice.
    parts = [_as_frame(scoring.predictions(rows, model)) for rows in blocks] or [
        _as_frame(scoring.schema.empty_table())
    ]
    frame = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    if isinstance(data, pd.DataFrame) and len(data) == len(frame):
        frame.index = data.index
    return frame


def _as_frame(table: pa.Table) -> pd.DataFrame:
    return frames.to_frame({name: arrays.whole(table[name]) for name in table.column_names})
