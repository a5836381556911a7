"""Describes what the transform graph gives, well enough to build a model on it."""

from typing import Literal

from pydantic import Field

from recordmill_core.folder.contents import InnerPath
from recordmill_core.storage import Entry

# Feature ids: the vocabulary starts after these two.
MISSING_ID, UNKNOWN_ID, FIRST_ID = 0, 1, 2


class Picturing(Entry):
    """How an image becomes an encoder's input."""

    method: str
    """Of resizing."""
    crops: bool
    """Whether an image of other proportions loses its edges, or is stretched."""
    scale: tuple[float, float, float]
    """With `offset`, what is done to each colour, from 0 to 1."""
    offset: tuple[float, float, float]


class Encoding(Entry):
    """A pretrained encoder in a data folder."""

    folder: InnerPath
    """A KerasHub preset."""
    width: int
    input_shape: tuple[int, ...]
    """The most tokens of a text; or an image's height, width and colours."""
    picturing: Picturing | None = None


class Tensor(Entry):
    """An output of the graph, described well enough to build a model on it."""

    feature: str = ""
    role: Literal[
        "number",
        "flag",
        "id",
        "ids",
        "bag",
        "weights",
        "vector",
        "steps",
        "mask",
        "image",
        "sound",
        "encoded",
        "encoder_input",
        "raw",  # The graph gives it, but no manifest lists it.
        "label",
        "row_weight",
        "codes",
        "other",
    ]
    """The last two are for outputs of the spec's `transform`: ids with nothing reserved, and anything else."""
    dtype: Literal["float32", "float64", "int64", "string"] = "float32"
    shape: list[int] = Field(default_factory=list)
    """Without the batch dimension."""
    ids: int | None = None
    """One more than the largest id."""
    first_rare_id: int | None = None
    """Where the ids start that were seen so seldom that they can stand in for unknown tokens."""
    common_ids: list[tuple[int, int]] | None = None
    """The ranges beyond that, from each extension of the graph, whose ids are not rare."""
    is_ordered: bool = False
    """Whether a list of ids is words in order, not a set."""
    is_history: bool = False
    """Whether a list of ids is items in order, of which the last is the latest."""
    shares: str | None = None
    """The name of the tensor whose ids these are, where that is another."""
    companion: str | None = None
    """The name of a `bag`'s `weights`, the `mask` of `steps`, or the `raw` of an `encoded`. `fit` gives its suffix."""
    encoding: Encoding | None = None
    """What makes an `encoded` vector. A trainer that fine-tunes it takes the `encoder_input` in the vector's place."""
    is_robust: bool = False
    """Whether a model should read this, not the feature's own tensor, in which outliers have blurred the rest."""
    quantiles: list[float] | None = None
    """Of a number, from its lowest in training to its highest."""
    mean: list[float] | None = None
    std: list[float] | None = None
    low: list[float] | None = None
    """With `high`, the range of each position of a vector in training."""
    high: list[float] | None = None

    @property
    def is_input(self) -> bool:
        """Whether a model may be given it."""
        return self.role not in ("label", "row_weight")


class Target(Entry):
    """What a model must predict for one label."""

    task: Literal["category", "set", "boolean", "number"]
    classes: list[str] = Field(default_factory=list)
    counts: list[int] = Field(default_factory=list)
    """Training rows per class."""
    mean: float = 0
    std: float = 1
    low: float | None = None
    """With `high`, the range of a number in training. A value beyond it counts in the loss as its end."""
    high: float | None = None
    file: InnerPath | None = None

    @property
    def width(self) -> int:
        return len(self.classes) if self.task in ("category", "set") else 1
