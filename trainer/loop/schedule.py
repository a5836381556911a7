"""How long to train and in what steps: one set of defaults, which depend on the size of the data alone."""

import math
from dataclasses import dataclass
from typing import Self

from recordmill_core.folder.training import Training
from trainer.input.folders import DataFolders

_RATE, _PATIENCE = 0.004, 5
_WARM_RATE, _WARM_PATIENCE = 0.001, 2  # A model that starts warm has little to learn, and much to lose.
_FINE_TUNING_BATCH = 32
_MOST_EPOCHS, _STEPS_FOR_FEW_ROWS = 40, 10_000
_UNWATCHED_STEPS = 200  # With no rows to stop on, there must be few enough steps not to overfit.
_SHORTEST_ROUND, _LONGEST_ROUND = 25, 500
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_TO_HOLD_OUT = 0.1, 50_000, 50


@dataclass(frozen=True)
class Schedule:
    """The batch size, the rate and the lengths of a run, from the options and the size of the data."""

    batch_size: int
    rate: float
    epoch_steps: int
    round_steps: int
    """The steps from one evaluation to the next."""
    most_steps: int
    patience: int
    held_out: float
    """The share of train that stands in for an eval split that there is not."""

    @classmethod
    def of(cls, training: Training, data: DataFolders, replicas: int, is_warm: bool = False) -> Self:
        rows, held_out = data.splits["train"], 0.0
        if not data.eval_split and rows >= _FEWEST_TO_HOLD_OUT:
            held_out = max(1 / 1024, min(_HELD_OUT_SHARE, _MOST_HELD_OUT / rows))
            held_out = held_out if data.point_after(held_out) else 0
        batch_size = training.batch_size or min(
            1024, max(32, min(2 ** round(math.log2(math.sqrt(rows) / 1.5)), data.manifest.rows_for_outputs))
        )
        if training.fine_tune and not training.batch_size:
            batch_size = min(batch_size, _FINE_TUNING_BATCH * replicas)
        batch_size = replicas * math.ceil(batch_size / replicas)
        epoch_steps = math.ceil(rows * (1 - held_out) / batch_size)
        round_steps = max(_SHORTEST_ROUND, math.ceil(epoch_steps / math.ceil(epoch_steps / _LONGEST_ROUND)))
        can_stop = held_out or data.eval_split
        usual = max(_MOST_EPOCHS * epoch_steps, _STEPS_FOR_FEW_ROWS) if can_stop else _UNWATCHED_STEPS
        limits = [limit for limit in (training.epochs and training.epochs * epoch_steps, training.max_steps) if limit]
        is_warm = is_warm or training.fine_tune
        rate = training.learning_rate or (_WARM_RATE if is_warm else _RATE)
        patience = training.patience or (_WARM_PATIENCE if is_warm else _PATIENCE)
        return cls(batch_size, rate, epoch_steps, round_steps, min(limits, default=usual), patience, held_out)
