"""The spec's `train` section. It is checked before a job starts, and stored in the folder for the trainer."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from recordmill_core.errors import Error, suggest
from recordmill_core.options import Function, FunctionRef, Options, Text, check

BUILT_IN = ("word_dropout", "word_shuffle", "image_flip", "sound_mask")
Strategy = Literal["auto", "mirrored", "multi-worker", "tpu"]
_Probability = Annotated[float, Field(gt=0, lt=1)]


class Augment(Options):
    """One change to a training feature: a built-in one, or the user's function."""

    kind: Literal["word_dropout", "word_shuffle", "image_flip", "sound_mask"] | None = None
    rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """The chance that a word is dropped, or that a row is shuffled, flipped or masked."""
    function: Function | None = None


def _augment(given: Any) -> Any:
    if isinstance(given, Mapping | Augment):
        return given
    if isinstance(given, str) and ":" not in given:
        if given not in BUILT_IN:
            raise ValueError(f"{given!r} is neither built in nor file.py:function. {suggest(given, BUILT_IN)}")
        return {"kind": given}
    return {"function": given}


class Training(Options):
    """How to train. What is left out is chosen from the size of the data."""

    augment: dict[Text, Annotated[Augment, BeforeValidator(_augment, json_schema_input_type=str | Augment)]] = Field(
        default_factory=dict
    )
    """Per feature: word_dropout, word_shuffle, image_flip, sound_mask or file.py:function."""
    model: Function | None = None
    """A function build(inputs, outputs) that returns a Keras model of your own."""
    fine_tune: bool = False
    """Whether to train the features' pretrained encoders too."""
    epochs: PositiveInt | None = None
    """The most passes over the training rows."""
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    patience: PositiveInt | None = None
    """How many evaluations without a better one end the run."""
    class_weights: Literal["none", "balanced"] = "none"
    thresholds: dict[Text, _Probability | dict[Text, _Probability]] = Field(default_factory=dict)
    """Per boolean or set label: the probability from which it is predicted, or one for each of some classes."""
    seed: NonNegativeInt = 0
    strategy: Strategy = "auto"
    precision: Literal["float32", "mixed_bfloat16", "mixed_float16"] = "float32"
    xla: bool | None = None
    """Compile the training step with XLA; by default on for one GPU."""

    @property
    def functions(self) -> list[FunctionRef]:
        named = [self.model, *(augment.function for augment in self.augment.values())]
        return [function for function in named if function]

    def check_fields(self, features: Collection[str], labels: Mapping[str, str], has_encoder: bool) -> None:
        """`labels` gives each one's kind."""
        if self.fine_tune and not has_encoder:
            raise ValueError("fine_tune: no feature has an `encoder`. Give a text or an image one.")
        for name in self.thresholds:
            if name not in labels:
                raise ValueError(f"thresholds: there is no label {name!r}. {suggest(name, labels)}")
            if labels[name] not in ("boolean", "set"):
                raise ValueError(f"thresholds.{name}: only a boolean or a set has a threshold.")
        for name, augment in self.augment.items():
            if name not in features:
                raise ValueError(f"augment: there is no feature {name!r}. {suggest(name, features)}")
            if (augment.kind is None) == (augment.function is None):
                raise ValueError(f"augment.{name}: give either a built-in `kind` or a `function`.")


def training_options(spec: Mapping[str, Any], given: Mapping[str, Any]) -> Training:
    """Returns a stored spec's `train` section, with the options that are given, and not None, in place of its own."""
    options = dict(spec.get("train", {})) | {key: value for key, value in given.items() if value is not None}
    training = check(Training, options, "train")
    kinds = {name: label["kind"] for name, label in spec["labels"].items()}
    try:
        training.check_fields(spec["features"], kinds, any("encoder" in kind for kind in spec["features"].values()))
    except ValueError as error:
        raise Error(str(error)) from None
    return training
