"""The model folder's report: learning curves, results by class, and a confusion matrix or residuals."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordmill_core.folder import page
from recordmill_core.folder.manifest import REPORT
from trainer.loop.checkpoints import Round, State
from trainer.model.metrics import BooleanScorer, CategoryScorer, ClassScorer, NumberScorer, Scorer

_WIDTH, _HEIGHT = 600, 200
_MATRIX_CLASSES, _CONFUSIONS, _CLASSES, _RESIDUAL_BINS = 15, 25, 2000, 15


def render(state: State, metrics: Mapping[str, Any], split: str, scorers: Mapping[str, Scorer]) -> str:
    """Returns the model's report as HTML. The details are those of `split`."""
    labels = {name: _label(scorer) for name, scorer in scorers.items()}
    template = os.path.join(os.path.dirname(__file__), REPORT)
    return page.render(template, metrics=metrics, split=split, labels=labels, state=state, chart=_chart(state.history))


def _chart(history: Sequence[Round]) -> dict[str, Any]:
    curves = {
        "train": [(done.step, done.train_loss) for done in history],
        "eval": [(done.step, done.eval_loss) for done in history if done.eval_loss is not None],
    }
    losses = [loss for points in curves.values() for _, loss in points]
    low, high, steps = min(losses), max(losses), history[-1].step
    lines = {
        name: [
            (round(_WIDTH * step / steps, 1), round(_HEIGHT * (high - loss) / (high - low or 1), 1))
            for step, loss in points
        ]
        for name, points in curves.items()
    }
    return {"lines": lines, "low": low, "high": high, "steps": steps, "width": _WIDTH, "height": _HEIGHT}


def _label(scorer: Scorer) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "names": scorer.target.classes,
        "classes": [],
        "matrix": None,
        "confusions": [],
        "residuals": [],
    }
    if isinstance(scorer, ClassScorer):
        shown["classes"] = sorted(scorer.by_class(), key=lambda scored: (not scored.rows, scored.f1))[:_CLASSES]
    if isinstance(scorer, CategoryScorer | BooleanScorer):
        confusion, count = scorer.confusion, len(scorer.target.classes)
        if count <= _MATRIX_CLASSES:
            shown["matrix"] = [[confusion.get((true, chosen), 0) for chosen in range(count)] for true in range(count)]
        else:
            wrong = [(rows, true, chosen) for (true, chosen), rows in confusion.items() if true != chosen]
            shown["confusions"] = sorted(wrong, reverse=True)[:_CONFUSIONS]
    if isinstance(scorer, NumberScorer):
        counts, edges = np.histogram(scorer.residuals, _RESIDUAL_BINS)
        shown["residuals"] = list(zip(edges, edges[1:], counts.tolist(), counts / counts.max(), strict=False))
    return shown
