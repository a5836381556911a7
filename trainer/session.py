"""One run of the trainer: fits the model and, on the chief, scores it and publishes the model folder."""

import contextlib
import json
from collections.abc import Iterator

import keras
import tensorflow as tf

from recordmill_core import files, progress
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import BASELINE, METRICS, REPORT, ModelCard
from recordmill_core.folder.staging import Staging
from recordmill_core.folder.training import Training
from recordmill_core.metrics.details import Details
from recordmill_core.metrics.scorers import Metrics
from recordmill_core.metrics.section import Section
from trainer import report
from trainer.export import export
from trainer.input.datasets import transform_graph
from trainer.input.folders import UNREADABLE, DataFolders
from trainer.input.python_calls import unwrapping_failures
from trainer.loop.checkpoints import Checkpoint, State
from trainer.loop.fitting import Fitter
from trainer.loop.logs import logger
from trainer.loop.strategies import Cluster


def run(
    data: DataFolders,
    training: Training,
    cluster: Cluster,
    state: State,
    checkpoint: Checkpoint,
    staging: Staging | None,
    logs: str,
) -> Metrics:
    """Only the chief has a `staging`."""
    with unwrapping_failures(), _naming_damaged_shards(data):
        fitter = Fitter(data, training, cluster, state, checkpoint)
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
            metrics = _score(fitter, data, staging)
            _publish(fitter.model, data, training, state, staging)
    return metrics


def _score(fitter: Fitter, data: DataFolders, staging: Staging) -> Metrics:
    """Writes the metrics and the report. The report is on the test split, which is scored last."""
    splits = [name for name, rows in data.splits.items() if rows and name != "train"] or ["train"]
    state, (*others, last) = fitter.state, sorted(splits, key=lambda name: name == "test")
    details = {name: Details(target) for name, target in data.manifest.targets.items()}
    scored = {**{name: fitter.score(name) for name in others}, last: fitter.score(last, details)}
    metrics = {"held_out": state.held_out} if state.held_out else {}
    metrics |= {
        split: {name: scorer.metrics() for name, scorer in scorers.items()} for split, scorers in scored.items()
    }
    sections = {name: Section(scored[last][name], details[name], state.thresholds.get(name, [])) for name in details}
    files.write(staging.new(METRICS), json.dumps(metrics, indent=1, ensure_ascii=False))
    files.write(staging.new(REPORT), report.render(state, metrics, last, sections, fitter.importance(last)))
    return metrics


def _publish(model: keras.Model, data: DataFolders, training: Training, state: State, staging: Staging) -> None:
    manifest = data.manifest
    with files.built_locally(staging.new()) as folder:
        export(model, transform_graph(data), manifest, state.thresholds, folder)
        model.save(files.join(folder, "model.keras"))
        data.code.write(folder)
        if baselines := data.baselines:
            files.write(files.join(folder, BASELINE), json.dumps(baselines))
    spec = manifest.spec | {"train": training.model_dump(mode="json", exclude_none=True)}
    card = ModelCard(
        spec=spec,
        columns=manifest.columns,
        targets=manifest.targets,
        graph=manifest.graph,
        thresholds=state.thresholds,
        batch_rows=manifest.batch_rows,
    )
    staging.publish(card.describing(staging.new(), staging.id))


@contextlib.contextmanager
def _naming_damaged_shards(data: DataFolders) -> Iterator[None]:
    """Raises the input pipeline's complaint about a shard as an Error."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        for folder, manifest in data.manifests.items():
            for path in manifest.inventory:
                if path + UNREADABLE in error.message:
                    raise Error(files.join(folder, path) + UNREADABLE) from None
        raise
