"""`train`: from data folders to a model folder. Whatever can be refused is refused before TensorFlow is imported."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

from recordmill_core import files, progress
from recordmill_core.errors import Error, listed
from recordmill_core.folder.manifest import (
    BASELINE,
    CHECKPOINTS,
    KERAS_MODEL,
    LOGS,
    METRICS,
    REPORT,
    SAVED_MODEL,
    SIGNATURE,
    ModelCard,
)
from recordmill_core.folder.staging import Staging, refuse_replacing, stage
from recordmill_core.folder.training import Training, training_options
from recordmill_core.metrics.scorers import Metrics
from recordmill_core.pretrained import extra
from recordmill_core.process import borrowing_process, import_tensorflow
from trainer.input.earlier import EarlierModel
from trainer.input.folders import DataFolders, Folders
from trainer.loop.checkpoints import Checkpoint, State
from trainer.loop.roles import Role, launch_id
from trainer.loop.schedule import Schedule
from trainer.model.thresholds import with_stated

ENTRIES = (SAVED_MODEL, BASELINE, SIGNATURE, METRICS, REPORT, KERAS_MODEL, "code")
_LIMITS = {"epochs", "max_steps", "patience"}
_FREE = {"strategy", "xla", "thresholds"}  # A run may go on from any checkpoint with these changed.


@borrowing_process()
def train(
    out: Folders,
    model_dir: files.PathLike,
    *,
    overwrite: bool = False,
    checkpoint_dir: files.PathLike | None = None,
    log_dir: files.PathLike | None = None,
    device: Literal["auto", "gpu", "tpu"] = "auto",
    warm_start: files.PathLike | None = None,
    **options: Any,
) -> Metrics:
    """Trains a model, scores it, and exports it for serving. A stopped run goes on from its checkpoint.

    Args:
        out: A data folder, or several that share a graph or extend one another's.
        model_dir: The model folder to write.
        overwrite: Whether to replace a model that is already there.
        checkpoint_dir: Where to keep the checkpoint. By default, `checkpoints` in the model folder.
        log_dir: Where to write TensorBoard's events. By default, `logs` in the model folder.
        device: `"gpu"` or `"tpu"`, to stop rather than train without one.
        warm_start: A model to begin from, whose graph the data's is or extends.
        **options: Those of the spec's `train` section, such as `epochs`, whose place they take.

    Returns:
        The metrics, as {split: {label: {metric: value}}}. On a worker that is not the chief, they are empty.

    Raises:
        Error: The data has no labels or is damaged, an option is wrong, or the loss stops being finite.

    Example:
        >>> metrics = recordmill.train("data", "model", epochs=3)
        >>> metrics["test"]["topic"]["accuracy"]
    """
    data, folder = DataFolders(out), files.resolve(model_dir)
    training = training_options(data.manifest.spec, options)
    if device not in ("auto", "gpu", "tpu"):
        raise Error(f"device must be 'auto', 'gpu' or 'tpu', not {device!r}.")
    if not (role := Role.from_environment()).has_work(training.strategy):
        progress.say(f"This {role.type} task has nothing to do: the chief trains and evaluates without it.")
        return {}
    check_folders(data, folder)
    if training.fine_tune:
        data.fine_tune()
    with_stated({}, training, data.manifest.targets)  # Refuses a class that there is not.
    earlier = None if warm_start is None else EarlierModel.open(warm_start, data, training)
    checkpoint = _checkpoint(folder, checkpoint_dir)
    if _is_late_restart(checkpoint, folder):
        progress.say("This job had published its model before it was restarted.")
        return ModelCard.read(folder).read_json(folder, METRICS) if role.is_chief else {}
    refuse_replacing(folder, ModelCard, overwrite)
    for split in data.splits:
        data.runs(split, data.is_materialized)

    import_tensorflow()
    check_installed(data)
    from trainer import session
    from trainer.loop import devices, strategies

    if idle_gpu := devices.check(device):
        progress.say(idle_gpu)
        progress.warn_from_python([idle_gpu])
    state = _starting_state(data, training, earlier, checkpoint, folder, overwrite)
    cluster = strategies.connect(training.strategy, role)
    progress.say(f"Training on {devices.described(cluster.strategy, cluster.workers)}.")
    if (chiefs_step := round(cluster.agreed(state.step))) != state.step:
        raise Error(
            f"the chief resumes from step {chiefs_step:,}, but this worker from {state.step:,}. "
            "Give them a --checkpoint-dir that they share."
        )
    with _staged(folder, overwrite, cluster.is_chief) as staging:
        state.job, state.launch = staging.id if staging else "", launch_id()
        logs = files.resolve(log_dir or files.join(folder, LOGS))
        metrics = session.run(data, training, cluster, state, checkpoint, staging, logs, earlier)
    cluster.agreed(0)  # A worker that left now would break off the chief.
    return metrics


def check_folders(data: DataFolders, model_folder: str) -> None:
    """Refuses data with no labels, and a model folder that is one of the data's."""
    if not data.manifest.targets:
        raise Error(f"{data.folder} has no labels to learn. Add `labels` to the spec, and prepare it again.")
    if files.real(model_folder) in map(files.real, data.manifests):
        raise Error(f"{model_folder} holds the data. Choose another --out for the model.")


def check_installed(data: DataFolders) -> None:
    """Refuses to train a model that could not then be exported with its encoders."""
    if data.manifest.encodings:
        extra.require()


@contextlib.contextmanager
def _staged(folder: str, overwrite: bool, is_chief: bool) -> Iterator[Staging | None]:
    with stage(folder, ModelCard, overwrite, ENTRIES) if is_chief else contextlib.nullcontext() as staging:
        yield staging


def has_unfinished_run(model_dir: files.PathLike) -> bool:
    """Tells whether there is a checkpoint from a run that did not publish its model."""
    folder = files.resolve(model_dir)
    return _unpublished_state(_checkpoint(folder, None), folder) is not None


def _checkpoint(folder: str, checkpoint_dir: files.PathLike | None) -> Checkpoint:
    return Checkpoint(files.resolve(checkpoint_dir or files.join(folder, CHECKPOINTS)))


def _is_published(state: State, folder: str) -> bool:
    has_model = files.is_file(files.join(folder, ModelCard.FILE))
    return has_model and ModelCard.read(folder, verify=False).job == state.job


def _unpublished_state(checkpoint: Checkpoint, folder: str) -> State | None:
    saved = checkpoint.state()
    return None if saved and _is_published(saved, folder) else saved


def _is_late_restart(checkpoint: Checkpoint, folder: str) -> bool:
    """Vertex AI may restart a job between its publishing a model and its ending."""
    saved = checkpoint.state() if launch_id() else None
    return saved is not None and saved.launch == launch_id() and _is_published(saved, folder)


def _starting_state(
    data: DataFolders,
    training: Training,
    earlier: EarlierModel | None,
    checkpoint: Checkpoint,
    folder: str,
    overwrite: bool,
) -> State:
    settings = training.model_dump(mode="json", exclude=_FREE | _LIMITS)
    settings["code"] = [data.code.digest(function) for function in training.functions]
    settings["warm_start"] = earlier and earlier.card.job
    fresh = State(data=data.fingerprint, settings=settings, limits=training.model_dump(include=_LIMITS))
    if (saved := _unpublished_state(checkpoint, folder)) is None:
        return fresh
    changed = [key for key, value in fresh.settings.items() if saved.settings.get(key) != value]
    if saved.last_step is not None or saved.step > Schedule.of(training, data, replicas=1).most_steps:
        changed += [key for key, value in fresh.limits.items() if saved.limits.get(key) != value]
    if saved.data == fresh.data and not changed:
        progress.say(f"Resuming from the checkpoint at step {saved.step:,}.")
        return saved.model_copy(update={"limits": fresh.limits})
    if overwrite:
        return fresh
    cause = "from other data" if saved.data != fresh.data else f"with another {listed(changed)}"
    raise Error(
        f"the checkpoint {checkpoint.path} was made {cause}. Pass --overwrite to start afresh, or choose another --out."
    )
