"""The training loop: rounds of steps, each ending in an evaluation, until more rounds bring nothing."""

import math
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from recordmill_core import progress
from recordmill_core.errors import Error
from recordmill_core.folder.scratch import Scratch
from recordmill_core.folder.training import Training
from recordmill_core.pretrained.network import token_counts
from trainer.input.datasets import SplitDataset
from trainer.input.earlier import EarlierModel
from trainer.input.folders import DataFolders
from trainer.input.python_calls import seeded
from trainer.input.records import Selection
from trainer.loop.checkpoints import Checkpoint, Round, State
from trainer.loop.evaluation import Evaluator
from trainer.loop.schedule import Schedule
from trainer.loop.stepper import Stepper
from trainer.loop.strategies import Cluster
from trainer.model.thresholds import with_stated

_AVERAGES_PER_ROUND = 8
_AVERAGED_SHARE = 0.25  # The average spans about this share of the steps so far.
_SMALLEST_GAIN = 1e-3
_CHECKPOINT_SECONDS = 5


class Fitter:
    """Trains from `state` on, and saves checkpoints as it goes."""

    def __init__(
        self,
        data: DataFolders,
        training: Training,
        cluster: Cluster,
        state: State,
        checkpoint: Checkpoint,
        earlier: EarlierModel | None = None,
    ) -> None:
        self._data, self._training, self._cluster, self._checkpoint = data, training, cluster, checkpoint
        self.state, self.schedule = (
            state,
            Schedule.of(training, data, cluster.strategy.num_replicas_in_sync, is_warm=bool(earlier)),
        )
        self._train = SplitDataset(data, "train", training.augment)
        with seeded(training.seed):  # Keras's layers draw their own seeds from Python's generator.
            self._stepper = Stepper(data, training, cluster, self.schedule, earlier)
        self.model, self.sizing = self._stepper.averaged, self._stepper.sizing
        self.evaluator = Evaluator(self.model, data)
        self._earlier, self._best = earlier, []
        if state.step:
            keeps_best = state.best_step > 0 and state.last_step is None
            self._best = checkpoint.restore(self._stepper.variables, self.model.get_weights() if keeps_best else [])
        self._saved = -math.inf

    def rounds(self, scratch: Scratch | None) -> Iterator[Round]:
        """Trains, and leaves the best weights in `model`. Only the chief has a `scratch`, and saves checkpoints."""
        for done in self._rounds():
            if scratch and time.monotonic() > self._saved + _CHECKPOINT_SECONDS:
                self._save(scratch)
            yield done
        if scratch:
            self._save(scratch)

    def _rounds(self) -> Iterator[Round]:
        state, schedule = self.state, self.schedule
        if state.last_step is None:
            first_point = self._data.point_after(schedule.held_out) if schedule.held_out else 0
            batches = self._batches(Selection(between=(first_point, 1)))
            watched = self.evaluator.watched(schedule.held_out)
            if self._earlier and watched and not state.step:
                state.warm_loss = self._cluster.agreed(self.evaluator.loss_and_thresholds(watched)[0])
            while state.step < schedule.most_steps and not self._has_stalled():
                yield self._round(batches, schedule.most_steps, watched)
            if self._best:
                self._stepper.restart_from(self._best)
            if schedule.held_out and watched:
                thresholds = with_stated(state.thresholds, self._training, self._data.manifest.targets)
                scorers = self.evaluator.scorers(watched, thresholds)
                state.held_out = {name: scorer.metrics() for name, scorer in scorers.items()}
            # Held-out rows have done their work, so a few more steps learn from them too.
            more = math.ceil(state.best_step / 2) if schedule.held_out else 0
            state.last_step, self._best = min(schedule.most_steps, state.step + more), []
        if state.step < state.last_step:
            batches = self._batches(Selection())
            while state.step < state.last_step:
                yield self._round(batches, state.last_step, [])

    def _has_stalled(self) -> bool:
        all_losses = [self.state.warm_loss, *(done.eval_loss for done in self.state.history)]
        losses = [loss for loss in all_losses if loss is not None]
        recent, earlier = losses[-self.schedule.patience :], losses[: -self.schedule.patience]
        return bool(earlier) and min(recent) > min(earlier) - max(_SMALLEST_GAIN * min(earlier), _SMALLEST_GAIN / 10)

    def _round(self, batches: Iterator[Any], last_step: int, watched: list[Any]) -> Round:
        state, start, total = self.state, self.state.step, 0.0
        end = min(last_step, start + self.schedule.round_steps)
        while steps := min(end - state.step, math.ceil(self.schedule.round_steps / _AVERAGES_PER_ROUND)):
            total += steps * self._stepper.run(batches, steps)
            state.step += steps
            age = state.step if state.last_step is None else state.best_step
            self._stepper.average(min(1.0, steps / (_AVERAGED_SHARE * age)))
            progress.advance(state.job, steps * self.schedule.batch_size, steps)
        if not math.isfinite(total):
            raise Error(f"the loss stopped being finite by step {state.step:,}. Lower train.learning_rate.")
        state.history.append(Round(step=state.step, train_loss=total / (end - start), eval_loss=self._watch(watched)))
        return state.history[-1]

    def _watch(self, watched: list[Any]) -> float | None:
        """Returns the loss on the watched rows, and keeps the weights if it is the best so far."""
        if not watched:
            return None
        state, (loss, thresholds) = self.state, self.evaluator.loss_and_thresholds(watched)
        loss, thresholds = self._cluster.agreed(loss), self._with_earlier(thresholds)
        if all(done.eval_loss is None or loss < done.eval_loss for done in state.history):
            self._best, state.best_step, state.thresholds = self.model.get_weights(), state.step, thresholds
        return loss

    def _with_earlier(self, thresholds: dict[str, list[float]]) -> dict[str, list[float]]:
        """A class that these rows lack keeps the threshold that the earlier model chose for it."""
        for label, earlier in self._earlier.card.thresholds.items() if self._earlier else ():
            for index in self._data.untrained[label] & set(range(len(earlier))):
                thresholds[label][index] = earlier[index]
        return thresholds

    def _save(self, scratch: Scratch) -> None:
        scratch.check_now()  # Otherwise the checkpoint is another run's by now.
        start = time.monotonic()
        self._checkpoint.save(self.state, self._stepper.variables, self._best)
        # A large model's checkpoints are spaced out, so that they take a small share of the time.
        self._saved = time.monotonic() + 20 * (time.monotonic() - start)

    def _batches(self, selection: Selection) -> Iterator[Any]:
        """Returns endless batches of one fixed shape, so that no worker runs out before another."""
        first = (self._training.seed << 32) + 2 * self.state.step

        def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            size = context.get_per_replica_batch_size(self.schedule.batch_size)
            share = Selection((context.input_pipeline_id, context.num_input_pipelines), selection.between)
            batches = self._train.epochs(tf.data.Dataset.counter(first, 2), size, True, share, self.evaluator.names)
            texts = [name for name in self._data.tuned if not self._data.manifest.encodings[name].picturing]
            batches = _by_length(batches, texts[0], size) if texts else batches.rebatch(size, drop_remainder=True)
            return batches.prefetch(4)

        return iter(self._cluster.strategy.distribute_datasets_from_function(for_worker))


def _by_length(batches: tf.data.Dataset, text: str, size: int) -> tf.data.Dataset:
    """Puts texts of about one length in a batch, since an encoder computes each as far as the longest."""
    plainly = tf.autograph.experimental.do_not_convert
    return batches.unbatch().group_by_window(
        plainly(lambda row: tf.cast(tf.sqrt(tf.cast(token_counts(row[text]), tf.float32)), tf.int64)),
        plainly(lambda _, rows: rows.batch(size, drop_remainder=True)),
        size,
    )
