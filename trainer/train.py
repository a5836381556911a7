"""`train`: from data folders to a model folder. Whatever can be refused is refused before TensorFlow is imported."""

import contextlib
from collections.abc import Iterator
from typing import Any

from beam_pipeline import files, progress
from beam_pipeline.errors import Error, listed
from beam_pipeline.folder.manifest import CHECKPOINTS, LOGS, METRICS, REPORT, SAVED_MODEL, SIGNATURE, ModelCard
from beam_pipeline.folder.staging import Staging, stage
from beam_pipeline.folder.training import Training, training_options
from beam_pipeline.frameworks import collecting_seldom, import_tensorflow
from trainer.checkpoints import Checkpoint, State
from trainer.data import Data, Folders
from trainer.metrics import Metrics

_ENTRIES = (SAVED_MODEL, SIGNATURE, METRICS, REPORT, "model.keras", "code")
# A run may go on from a checkpoint with these changed.
_FREE = {"epochs", "max_steps", "patience", "strategy", "xla"}


@collecting_seldom()
def train(
    out: Folders,
    model_dir: files.PathLike,
    *,
    overwrite: bool = False,
    checkpoint_dir: files.PathLike | None = None,
    log_dir: files.PathLike | None = None,
    **options: Any,
) -> Metrics:
    """Trains on one data folder, or on several that share a graph, and writes the model folder `model_dir`.

    The options are those of the spec's `train` section. Returns the metrics, as {split: {label: {metric: value}}};
    on a worker that is not the chief, they are empty.
    """
    data, folder = Data(out), files.resolve(model_dir)
    training = training_options(data.manifest.spec, options)
    if not data.manifest.targets:
        raise Error(f"{data.folder} has no labels to learn. Add `labels` to the spec, and prepare it again.")
    if files.real(folder) in map(files.real, data.manifests):
        raise Error(f"{folder} holds the data. Choose another --out for the model.")
    for split in data.splits:
        data.runs(split, data.is_materialized)
    checkpoint = Checkpoint(files.resolve(checkpoint_dir or files.join(folder, CHECKPOINTS)))
    if not overwrite and files.is_file(files.join(folder, ModelCard.FILE)):
        raise Error(f"{folder} already holds a model. Pass --overwrite to replace it.")
    state = _starting_state(data, training, checkpoint, folder, overwrite)

    import_tensorflow()
    from trainer import session, strategies

    cluster = strategies.connect(training.strategy)
    with _staged(folder, overwrite, cluster.is_chief) as staging:
        state.job = staging.id if staging else ""
        logs = files.resolve(log_dir or files.join(folder, LOGS))
        metrics = session.run(data, training, cluster, state, checkpoint, staging, logs)
    cluster.agreed(0)  # A worker that left now would break off the chief.
    return metrics


@contextlib.contextmanager
def _staged(folder: str, overwrite: bool, is_chief: bool) -> Iterator[Staging | None]:
    with stage(folder, ModelCard, overwrite, _ENTRIES) if is_chief else contextlib.nullcontext() as staging:
        yield staging


def _starting_state(data: Data, training: Training, checkpoint: Checkpoint, folder: str, overwrite: bool) -> State:
    fresh = State(data=data.fingerprint, settings=training.model_dump(mode="json", exclude=_FREE))
    saved = checkpoint.state()
    if saved is None or (files.is_file(files.join(folder, ModelCard.FILE)) and ModelCard.read(folder).job == saved.job):
        return fresh
    changed = [key for key, value in fresh.settings.items() if saved.settings.get(key) != value]
    if saved.data == fresh.data and not changed:
        progress.say(f"Resuming from the checkpoint at step {saved.step:,}.")
        return saved
    if overwrite:
        return fresh
    cause = "from other data" if saved.data != fresh.data else f"with another {listed(changed)}"
    raise Error(
        f"the checkpoint {checkpoint.path} was made {cause}. Pass --overwrite to start afresh, or choose another --out."
    )
