"""One run of the trainer: fits the model and, on the chief, scores it and publishes the model folder."""

from recordmill_core import files, progress
from recordmill_core.folder.staging import Staging
from recordmill_core.folder.training import Training
from recordmill_core.metrics.scorers import Metrics
from trainer.input.earlier import EarlierModel
from trainer.input.folders import DataFolders
from trainer.input.python_calls import unwrapping_failures
from trainer.loop.checkpoints import Checkpoint, State
from trainer.loop.fitting import Fitter
from trainer.loop.logs import logger
from trainer.loop.strategies import Cluster
from trainer.publish import Trained, naming_damaged_shards, publish


def run(
    data: DataFolders,
    training: Training,
    cluster: Cluster,
    state: State,
    checkpoint: Checkpoint,
    staging: Staging | None,
    logs: str,
    earlier: EarlierModel | None,
) -> Metrics:
    """Only the chief has a `staging`."""
    with unwrapping_failures(), naming_damaged_shards(data):
        fitter = Fitter(data, training, cluster, state, checkpoint, earlier)
        meter = progress.Meter("train", fitter.schedule.most_steps - state.step, bound="at most ")
        with progress.metered(state.job, meter), logger(files.join(logs, staging.id) if staging else None) as log:
            for done in fitter.rounds(staging):
                losses = done.model_dump(exclude={"step"}, exclude_none=True)
                log(losses, done.step)
                shown = (f"{name.replace('_', ' ')} {loss:.4g}" for name, loss in losses.items())
                meter.detail = ", ".join([f"epoch {done.step / fitter.schedule.epoch_steps:.1f}", *shown])
            if staging is None:
                return {}
            meter.finish("scoring and exporting")
            return publish(
                Trained(fitter.model, fitter.model, fitter.evaluator, training, state, fitter.sizing, earlier),
                data,
                staging,
            )
