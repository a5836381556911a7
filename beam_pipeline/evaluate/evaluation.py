"""The inquiry of `evaluate`: scores each task's rows, and draws the result from their total."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.evaluate import importance
from beam_pipeline.evaluate.inquiry import Conclusion, OnBlock, notes_on
from beam_pipeline.evaluate.outcomes import outcomes_of
from beam_pipeline.evaluate.scores import LabelScores, Scores
from beam_pipeline.evaluate.slices import MOST_RANGES, Slices
from beam_pipeline.kinds import Datetime
from beam_pipeline.kinds.numeric import Numeric
from beam_pipeline.predict.model import Model
from beam_pipeline.rows import rejects
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import ROW_HASH
from beam_pipeline.sources.tasks import Task
from recordmill_core import arrays
from recordmill_core.errors import Error, listed
from recordmill_core.folder.manifest import METRICS, plain_column
from recordmill_core.metrics.intervals import GROUPS, intervals
from recordmill_core.metrics.section import Section

_CLASS_BYTES = 24  # What a row takes for each class, while it is being scored.
_MOST_SLICES, _SLICED_CLASSES = 2000, 4_000_000
_FEWEST_RANKED = 20


@dataclass(frozen=True)
class Evaluation:
    """Its layout's `extra` columns are those to slice by."""

    model: Model
    layout: Layout

    def empty(self) -> Scores:
        card, slices = self.model.card, {}
        for column in self.layout.extra:
            most = MOST_RANGES if self._measured_field(column) else _MOST_SLICES
            slices[column] = Slices(column, card.targets, min(most, _SLICED_CLASSES // card.output_width))
        return Scores({label: LabelScores(target) for label, target in card.targets.items()}, slices)

    def _measured_field(self, column: str) -> str | None:
        """Returns a field that reads a column as numbers or times, if one does."""
        spec = self.layout.spec
        measured = (
            name for name, kind in spec.fields.items() if isinstance(kind, Numeric | Datetime) and not kind.lookup
        )
        return next((name for name in measured if spec.source_column(name) == column), None)

    def read(self, task: Task, on_block: OnBlock) -> Scores:
        scores = self.empty()
        for rows in scores.new_rows.read(task, self.layout, _CLASS_BYTES * self.model.card.output_width):
            self._score(rows, scores)
            on_block(len(rows.block))
        scores.sample.compact()
        return scores

    def _score(self, rows: TypedRows, scores: Scores) -> None:
        is_weighed = rows.weights.has_value if rows.weights else True
        is_labelled = {label: rows.columns[label].has_value & is_weighed for label in scores.labels}
        weights = arrays.numpy(rows.weights.values) if rows.weights else None
        if not len(scored := np.flatnonzero(rows.good & np.any(list(is_labelled.values()), 0))):
            return
        outputs = self.model.load().run(rows.stored, scored, with_each_class=True)
        truth = {label: arrays.blank(rows.fields[label], ~marks) for label, marks in is_labelled.items()}
        group_of_row, labelled = (arrays.numpy(rows.block[ROW_HASH])[scored] % GROUPS).astype(np.uint8), {}
        for label, label_scores in scores.labels.items():
            if len(places := np.flatnonzero(is_labelled[label][scored])):
                outcomes = outcomes_of(self.model, label, truth[label].take(scored), outputs, places)
                outcomes = outcomes._replace(weight=None if weights is None else weights[scored[places]])
                describe = functools.partial(self._describe, rows, scored[places])
                label_scores.add_rows(outcomes, group_of_row[places], describe)
                labelled[label] = places, outcomes
        for column, slices in scores.slices.items():
            field = self._measured_field(column)
            slices.add_rows((rows.cells[column] if field is None else rows.fields[field]).take(scored), labelled)
        scores.rows += len(scored)
        importance.offer(scores.sample, rows, scored, truth, self.model.card)

    def _describe(self, rows: TypedRows, indices: np.ndarray, chosen: np.ndarray) -> list[dict[str, str]]:
        """Says where some rows are, and what their kept columns hold."""
        indices, card = indices[chosen], self.model.card
        columns = {"where": [rejects.where(place) for place in rejects.places(rows, indices)]}
        for name in card.spec["keep"]:
            values: pa.Array = rows.stored[plain_column(card.columns, name)][0]
            columns[name if name != "where" else "where "] = values.take(indices).fill_null("").to_pylist()
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    def conclude(self, total: Scores) -> Conclusion:
        model, new_rows = self.model, total.new_rows
        findings = new_rows.conclude(self.layout, model.folder, model.card)
        notes = [*notes_on(new_rows, "scored"), *self._label_notes(total)]
        if not new_rows.good.rows:
            raise Error(" ".join(["no row can be scored.", *notes]))
        if lacking := [label for label, scores in total.labels.items() if not scores.scorer.rows]:
            raise Error(" ".join([f"no row that can be scored has the label {lacking[0]!r}.", *notes]))
        if not all(scores.scorer.sums[0] for scores in total.labels.values()):
            raise Error("every row that can be scored has a weight of 0.")
        own_split, own_metrics = list(model.card.read_json(model.folder, METRICS).items())[-1]
        result = {
            "rows": total.rows,
            "read": new_rows.log.rows,
            "unscored": new_rows.unread.counts.total(),
            "filtered": new_rows.filtered,
            "unlabelled": new_rows.good.rows - total.rows,
            "metrics": {label: scores.scorer.metrics() for label, scores in total.labels.items()},
            "intervals": {
                label: intervals(scores.scorer, scores.sums_by_group) for label, scores in total.labels.items()
            },
            "model": {"split": own_split, "metrics": own_metrics},
            "importance": importance.importance_on(total.sample, model, self.layout.spec),
            "findings": [finding.as_dict() for finding in findings],
            "slices": {column: slices.results() for column, slices in total.slices.items()},
        }
        sections = {
            label: Section(scores.scorer, scores.details, model.card.thresholds.get(label, []))
            for label, scores in total.labels.items()
        }
        shown = {"result": result, "findings": findings, "sections": sections, "worst_first": worst_first}
        return Conclusion(result, notes, new_rows.log.rows, shown)

    def _label_notes(self, total: Scores) -> Iterator[str]:
        for label, scores in total.labels.items():
            if lacking := total.new_rows.good.rows - scores.scorer.rows:
                needed = f"{label!r}, or no weight," if self.layout.spec.weight else repr(label)
                yield f"{lacking:,} rows have no {needed} that can be read, so its metrics leave them out."
            if scores.empty_sets:
                yield f"{scores.empty_sets:,} rows have an empty set for {label!r}, which counts as having no class."
            if unseen := scores.scorer.unseen:
                yield f"{label!r} has classes that the model lacks, which count as mistakes: {listed(sorted(unseen))}."


def worst_first(slices: dict[str, Any], label: str) -> list[tuple[str, int, dict[str, float]]]:
    """Returns each slice's name, rows and metrics for a label, by falling loss. Those of few rows come last."""
    rows = [(name, found["rows"], found["metrics"][label]) for name, found in slices.items() if found["metrics"][label]]
    return sorted(rows, key=lambda row: (row[1] < _FEWEST_RANKED, -row[2].get("loss", -row[2].get("accuracy", 0))))
