"""`export`: a whole model folder for a Keras model that the user trained on `load`."""

from collections.abc import Sequence

import keras

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import Manifest, ModelCard
from recordmill_core.folder.staging import stage
from recordmill_core.folder.training import training_options
from recordmill_core.metrics.scorers import Metrics
from recordmill_core.process import borrowing_process
from trainer.input.datasets import Names, chosen_features, chosen_labels
from trainer.input.folders import DataFolders, Folders
from trainer.loop.checkpoints import State
from trainer.loop.evaluation import Evaluator
from trainer.model.network import check_takes_every_id
from trainer.model.users_model import UsersModel
from trainer.publish import Trained, naming_damaged_shards, publish
from trainer.train import ENTRIES, check_folders, check_installed


@borrowing_process()
def export(
    model: keras.Model,
    out: Folders,
    model_dir: files.PathLike,
    from_logits: bool,
    features: Names = None,
    labels: Names = None,
    *,
    overwrite: bool = False,
    thresholds: dict[str, float] | None = None,
) -> Metrics:
    """Scores a model of your own, and writes it with the graph as a model folder, as `train` would.

    Args:
        model: A Keras model that takes the features of `load`. It gives a number label in the label's own unit.
        out: The data folder, or folders, that it was trained on.
        model_dir: The model folder to write.
        from_logits: Whether it gives logits for classes, and not probabilities.
        features: What was passed to `load`.
        labels: What was passed to `load`, if the model predicts only some of the labels.
        overwrite: Whether to replace a model that is already there.
        thresholds: Takes the place of the spec's `train.thresholds`.

    Returns:
        The metrics, as {split: {label: {metric: value}}}.

    Raises:
        Error: The model does not take those features, or its outputs do not fit the labels or `from_logits`.

    Example:
        >>> model.fit(recordmill.load("data", features="clip", labels="bird"), epochs=5)
        >>> recordmill.export(model, "data", "model", from_logits=True, features="clip")
    """
    if not isinstance(model, keras.Model):
        raise Error(f"the model must be a keras.Model of Keras 3, not {type(model).__module__}.{type(model).__name__}.")
    if not isinstance(from_logits, bool):
        raise Error(f"from_logits must be True or False, not {from_logits!r}.")
    data, folder = DataFolders(out), files.resolve(model_dir)
    check_folders(data, folder)
    check_installed(data)
    training = training_options(data.manifest.spec, {"thresholds": thresholds, "fine_tune": False})
    chosen, all_labels = chosen_labels(data.manifest, labels), set(data.manifest.targets)
    data.manifest = _with_labels(data.manifest, [chosen] if isinstance(chosen, str) else chosen)
    stated = {name: value for name, value in training.thresholds.items() if name in data.manifest.targets}
    training = training.model_copy(update={"thresholds": stated})
    targets = data.manifest.targets
    network = UsersModel(
        model, chosen_features(data.manifest, features), targets, from_logits, all_labels - targets.keys()
    )
    with naming_damaged_shards(data), stage(folder, ModelCard, overwrite, ENTRIES) as staging:
        evaluator = Evaluator(network, data)
        check_takes_every_id(network.own_outputs, network.input, data.manifest)
        network.check(next(iter(evaluator.batches("train", shuffle=True))))
        watched = evaluator.watched()
        chosen_thresholds = evaluator.loss_and_thresholds(watched)[1] if watched else {}
        state = State(data=data.fingerprint, settings={}, thresholds=chosen_thresholds)
        return publish(Trained(network, model, evaluator, training, state), data, staging)


def _with_labels(manifest: Manifest, labels: Sequence[str]) -> Manifest:
    """Returns the manifest as it would be had the spec named only these labels. The records hold the others too."""
    if not labels:
        raise Error("labels must name at least one label.")
    dropped = manifest.targets.keys() - set(labels)
    columns = {
        name: column.model_copy(update={"fields": [field for field in column.fields if field not in dropped]})
        for name, column in manifest.columns.items()
    }
    spec = manifest.spec | {"labels": {name: kind for name, kind in manifest.spec["labels"].items() if name in labels}}
    targets = {name: target for name, target in manifest.targets.items() if name in labels}
    return manifest.model_copy(update={"spec": spec, "columns": columns, "targets": targets})
