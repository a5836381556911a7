"""Each feature's importance to an exported model, by shuffling the stored columns of a sample."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis.sample import Sample
from beam_pipeline.evaluate.outcomes import outcomes_of
from beam_pipeline.predict.model import Model
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import ROW_HASH
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays
from recordmill_core.folder.manifest import ModelCard, plain_column
from recordmill_core.metrics.importance import importance, sample_rows
from recordmill_core.metrics.scorers import Scorer, scorer_for

_TRUTH, _WEIGHT = "\0truth of ", "\0weight"
_MOST_ENCODED = 500  # Each row goes through the encoders again for each feature.
_MOST_BATCHES = 8  # The wider a row's tensors or outputs, the fewer rows a batch has.


def offer(sample: Sample, rows: TypedRows, scored: np.ndarray, truth: Mapping[str, pa.Array], card: ModelCard) -> None:
    """Offers the scored rows to the sample. `truth` is null where a row lacks a label."""
    columns = {name: rows.stored[name][0] for name in card.served_columns}
    columns |= {_TRUTH + label: values for label, values in truth.items()}
    columns |= {_WEIGHT: rows.weights.values} if rows.weights else {}
    size = min(sample_rows(len(card.spec["features"])), _MOST_BATCHES * max(32, card.batch_rows))
    size = min(size, _MOST_ENCODED) if card.encoded_kinds else size
    hashes = arrays.numpy(rows.block[ROW_HASH])
    sample.offer(scored, hashes, size, lambda chosen: {name: values.take(chosen) for name, values in columns.items()})


def _columns_of(feature: str, spec: Spec, card: ModelCard) -> set[str]:
    """Features that are made from one column are shuffled together, and a cross is shuffled with its ingredients."""
    if feature not in spec.features:
        return {plain_column(card.columns, feature)}
    if ingredients := spec.features[feature].ingredients:
        return {column for ingredient in ingredients for column in _columns_of(ingredient, spec, card)}
    return {name for name, column in card.served_columns.items() if column.source == spec.source_column(feature)}


def importance_on(sample: Sample, model: Model, spec: Spec) -> dict[str, float]:
    """Returns each feature's importance, the largest first."""
    columns, card, loaded = sample.columns(), model.card, model.load()
    rows = np.arange(len(next(iter(columns.values()))))

    def score(feature: str | None, order: np.ndarray) -> dict[str, Scorer]:
        shuffled = set() if feature is None else _columns_of(feature, spec, card)
        stored = {
            name: (columns[name].take(order) if name in shuffled else columns[name], storage)
            for name, storage in card.served_columns.items()
        }
        outputs, scorers = loaded.run(stored, rows, with_each_class=True), {}
        for label, target in card.targets.items():
            truth = columns[_TRUTH + label]
            if len(labelled := np.flatnonzero(~arrays.nulls(truth))):
                weight = arrays.numpy(columns[_WEIGHT])[labelled] if _WEIGHT in columns else None
                outcomes = outcomes_of(model, label, truth, outputs, labelled)
                scorers[label] = scorer_for(target, outcomes._replace(weight=weight))
        return scorers

    return importance(spec.features, len(rows), score)
