"""The model folder's report. The folder gets deployed, so the report names rows by their number alone."""

import os
from collections.abc import Mapping, Sequence

from recordmill_core.folder import page
from recordmill_core.folder.manifest import REPORT
from recordmill_core.metrics.scorers import Metrics
from recordmill_core.metrics.section import Section
from trainer.loop.checkpoints import Round, State


def render(
    state: State, metrics: Metrics, split: str, sections: Mapping[str, Section], importance: Mapping[str, float]
) -> str:
    """Returns the model's report as HTML. The sections and the importance are those of `split`."""
    template, chart = (
        os.path.join(os.path.dirname(__file__), REPORT),
        _learning_curves(state.history) if state.history else None,
    )
    return page.render(
        template, state=state, metrics=metrics, split=split, sections=sections, importance=importance, chart=chart
    )


def _learning_curves(history: Sequence[Round]) -> page.Chart:
    lines = {
        "train": [(done.step, done.train_loss) for done in history],
        "eval": [(done.step, done.eval_loss) for done in history if done.eval_loss is not None],
    }
    losses = [loss for points in lines.values() for _, loss in points]
    return page.Chart("step", "loss", lines, x_range=(0, history[-1].step), y_range=(min(losses), max(losses)))
