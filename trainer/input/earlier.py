"""An earlier model that a run may start from. It is refused, if it must be, before TensorFlow is imported."""

from typing import NamedTuple, Self

from recordmill_core import files
from recordmill_core.errors import Error, listed
from recordmill_core.folder.manifest import BASELINE, Manifest, ModelCard, Sizing
from recordmill_core.folder.training import Training
from trainer.input.folders import DataFolders


class EarlierModel(NamedTuple):
    """A model folder whose ids all hold under the data's graph."""

    folder: str
    card: ModelCard
    sizing: Sizing

    @classmethod
    def open(cls, model_dir: files.PathLike, data: DataFolders, training: Training) -> Self:
        card = ModelCard.read(folder := files.resolve(model_dir))
        if card.graph not in data.manifest.line:
            raise Error(
                f"--warm-start: {folder} is not of the line of {data.folder}: {_difference(card, data.manifest)}"
            )
        if card.sizing is None:
            raise Error(f"--warm-start: {folder} was not made by `train`, or is from before warm starts. Train afresh.")
        if bool(was_own := card.spec["train"].get("model")) != bool(training.model):
            had, has = ("a `train.model`", "none") if was_own else ("the default network", "a `train.model`")
            raise Error(f"--warm-start: {folder} has {had}, and this run has {has}.")
        return cls(folder, card, card.sizing)

    @property
    def baselines(self) -> list[object]:
        """What `check` needs of the rows that it has learned from."""
        return list(self.card.read_json(self.folder, BASELINE)) if BASELINE in self.card.inventory else []


def _difference(card: ModelCard, manifest: Manifest) -> str:
    if manifest.graph in card.ancestors:
        return "its graph is newer than the data's. Add the data folder that it was trained on."
    for section in ("features", "labels"):
        theirs, ours = card.spec[section], manifest.spec[section]
        names = theirs.keys() ^ ours.keys() or {name for name in ours if ours[name]["kind"] != theirs[name]["kind"]}
        if names:
            return f"their {section} differ in {listed(sorted(names))}."
    return (
        "their graphs were analysed apart, so their ids and scales differ. "
        "Prepare the data with --extend-transform and the model's newest data folder."
    )
