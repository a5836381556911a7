"""Makes a model folder of a trained model: scores it, writes its report and its SavedModel, and publishes them."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

import keras
import tensorflow as tf

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import BASELINE, KERAS_MODEL, METRICS, REPORT, ModelCard, Sizing
from recordmill_core.folder.staging import Staging
from recordmill_core.folder.training import Training
from recordmill_core.metrics.details import Details
from recordmill_core.metrics.scorers import Metrics
from recordmill_core.metrics.section import Section
from trainer import report
from trainer.input.earlier import EarlierModel
from trainer.input.folders import UNREADABLE, DataFolders
from trainer.loop.checkpoints import State
from trainer.loop.evaluation import Evaluator, Thresholds
from trainer.model.heads import Network
from trainer.model.thresholds import with_stated
from trainer.serving import write_saved_model


@dataclass(frozen=True)
class Trained:
    """A model, and how it came to be."""

    network: Network
    keras_model: keras.Model
    """The network itself, or the user's model inside it."""
    evaluator: Evaluator
    training: Training
    state: State
    sizing: Sizing | None = None
    """None for a model that `train` did not build."""
    earlier: EarlierModel | None = None


def publish(trained: Trained, data: DataFolders, staging: Staging) -> Metrics:
    """Returns the metrics."""
    manifest = data.manifest
    thresholds = with_stated(trained.state.thresholds, trained.training, manifest.targets)
    metrics = _score(trained, thresholds, data, staging)
    with files.built_locally(staging.new()) as folder:
        write_saved_model(trained.network, trained.keras_model, data, thresholds, folder)
        _save_if_possible(trained.keras_model, files.join(folder, KERAS_MODEL))
        data.code.write(folder)
        baselines = data.baselines
        baselines += [old for old in (trained.earlier.baselines if trained.earlier else ()) if old not in baselines]
        if baselines:
            files.write(files.join(folder, BASELINE), json.dumps(baselines))
    card = ModelCard(
        spec=manifest.spec | {"train": trained.training.model_dump(mode="json", exclude_none=True)},
        columns=manifest.columns,
        targets=manifest.targets,
        graph=manifest.graph,
        ancestors=manifest.ancestors,
        ids={name: tensor.ids for name, tensor in manifest.tensors.items() if tensor.ids},
        sizing=trained.sizing,
        thresholds=thresholds,
        batch_rows=manifest.batch_rows,
    )
    staging.publish(card.describing(staging.new(), staging.id))
    return metrics


def _score(trained: Trained, thresholds: Thresholds, data: DataFolders, staging: Staging) -> Metrics:
    """Writes the metrics and the report. The report is on the test split, which is scored last."""
    splits = [name for name, rows in data.splits.items() if rows and name != "train"] or ["train"]
    evaluator, state, (*others, last) = (
        trained.evaluator,
        trained.state,
        sorted(splits, key=lambda name: name == "test"),
    )
    details = {name: Details(target) for name, target in data.manifest.targets.items()}
    scored = {name: evaluator.scorers(evaluator.batches(name), thresholds) for name in others}
    scored[last] = evaluator.scorers(evaluator.batches(last), thresholds, details)
    metrics = {"held_out": state.held_out} if state.held_out else {}
    metrics |= {
        split: {name: scorer.metrics() for name, scorer in scorers.items()} for split, scorers in scored.items()
    }
    sections = {name: Section(scored[last][name], details[name], thresholds.get(name, [])) for name in details}
    importance = evaluator.importance(last, thresholds)
    files.write(staging.new(METRICS), json.dumps(metrics, indent=1, ensure_ascii=False))
    files.write(staging.new(REPORT), report.render(state, metrics, last, sections, importance))
    return metrics


def _save_if_possible(model: keras.Model, path: str) -> None:
    """Keras cannot save a subclass that does not say how it is made. The SavedModel has its weights all the same."""
    try:
        model.save(path)
    except (NotImplementedError, TypeError):
        files.delete(path)


@contextlib.contextmanager
def naming_damaged_shards(data: DataFolders) -> Iterator[None]:
    """Raises the input pipeline's complaint about a shard as an Error."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        for folder, manifest in data.manifests.items():
            for path in manifest.inventory:
                if path + UNREADABLE in error.message:
                    raise Error(files.join(folder, path) + UNREADABLE) from None
        raise
