"""The spec: what to read, how to split it, and which features and labels to make."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Field, PrivateAttr
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds import Category, Feature, Kind, Label
from beam_pipeline.kinds.encodable import Encodable
from beam_pipeline.kinds.lookup import plan_reading
from beam_pipeline.kinds.weight import WeightSection
from beam_pipeline.sources.options import SourceOptions, SourceSection
from beam_pipeline.spec.sharing import with_shared_options
from beam_pipeline.spec.splits import Split, SplitSection
from beam_pipeline.spec.yaml_file import read_yaml
from recordmill_core import files, limits
from recordmill_core.errors import Error
from recordmill_core.folder.training import Training
from recordmill_core.options import Function, FunctionRef, Functions, Options, Text, Texts, check

SpecLike = files.PathLike | Mapping[str, Any]


class Spec(Options):
    """A recordmill spec."""

    verbatim: SkipJsonSchema[bool] = False
    """Whether it is for a graph of format 1, whose tokens are exactly as they were written."""
    source: SourceSection = Field(default_factory=SourceOptions)
    """A file, glob, folder or list of them, or a mapping of reader options."""
    split: SplitSection | None = None
    """Named fractions with an optional `key`, or a `column` with optional `starts`."""
    keep: Texts = Field(default_factory=list)
    """Columns stored as text and passed through to predictions."""
    steps: Functions = Field(default_factory=list)
    """Functions from a DataFrame to a DataFrame that add columns and drop rows."""
    step_inputs: SkipJsonSchema[dict[str, Literal["text", "integer", "number", "boolean", "datetime"]]] = Field(
        default_factory=dict
    )
    """The type in the sample of each column that only the steps see."""
    features: Annotated[
        dict[Text, Feature], Field(min_length=1, max_length=limits.COLUMNS), AfterValidator(with_shared_options)
    ]
    labels: dict[Text, Label] = Field(default_factory=dict)
    weight: WeightSection | None = None
    """A column that says how much each row counts in the loss and in the metrics."""
    transform: Function | None = None
    """A tf.Transform preprocessing_fn whose outputs join the features."""
    code: Texts = Field(default_factory=list)
    """Further Python files that your functions import. No others are copied into the folders."""
    max_rejected: Annotated[float, Field(ge=0, le=1)] = 0.01
    """The share of rows that may be rejected before the job fails."""
    train: Training = Field(default_factory=Training)

    _where: str = PrivateAttr("spec")
    _base: str = PrivateAttr("")

    @classmethod
    def load(cls, spec: SpecLike, verbatim: bool = False) -> Self:
        """Reads and checks a spec file or dict. `verbatim` says that it is for a graph of format 1."""
        if isinstance(spec, Mapping):
            given, where, base = spec, "spec", os.getcwd()
        else:
            path = files.resolve(spec)
            given, where, base = read_yaml(path), files.name(path), files.parent(path)
        if not isinstance(given, Mapping):
            raise Error(f"{where} must be a mapping with keys such as source, features and labels.")
        loaded = check(cls, {"verbatim": verbatim, **given}, where, base)
        loaded._where, loaded._base = where, base
        return loaded

    @pydantic.model_validator(mode="before")
    @classmethod
    def _plan_lookups(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        sections = [given.get(key) for key in ("features", "labels")] if isinstance(given, Mapping) else []
        fields = [field for section in sections if isinstance(section, Mapping) for field in section.values()]
        plan_reading([field.get("lookup") for field in fields if isinstance(field, Mapping)], info)
        return given

    @pydantic.model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if max(len(self.splitter.names), len(self.source.path) * self.source.is_split) > limits.SPLITS:
            raise ValueError(f"there are over {limits.SPLITS} splits, the limit.")
        if self.split and self.source.is_split:
            raise ValueError("source.path already names the splits, so `split` must be left out.")
        for name, label in self.labels.items():
            for other, feature in self.features.items():
                if other == name or _source_column(name, label) in (
                    _source_column(other, feature),
                    *feature.ingredients,
                ):
                    raise ValueError(
                        f"the label {name!r} is also the feature {other!r}, which gives the model the answer. "
                        "Remove the feature."
                    )
            if name in self.keep or f"{name}_score" in self.keep:
                raise ValueError(f"keep: predictions use the names {name!r} and '{name}_score' for the label.")
        if "error" in (*self.keep, *self.labels):
            raise ValueError("predictions use the name 'error' for rows that cannot be scored. Choose another name.")
        for name, feature in self.features.items():
            for other in feature.ingredients:
                if other in self.features and not self.features[other].gives_one_id:
                    raise ValueError(
                        f"features.{name}: {other!r} cannot be crossed. "
                        "Use a category, a boolean or a number with buckets."
                    )
        self.train.check_fields(
            self.features, {name: kind.kind for name, kind in self.labels.items()}, bool(self.encodable)
        )
        return self

    @pydantic.model_validator(mode="after")
    def _can_be_stratified(self) -> Self:
        if self.splitter.stratify is not None and self.source.explode:
            raise ValueError("split: `stratify` would part the rows of a record, so it cannot stand beside `explode`.")
        if (name := self.stratum_field) is not None and not self.fields[name].is_categorical:
            raise ValueError(f"split: `stratify` takes a category or a boolean, and {name!r} is neither.")
        return self

    @property
    def stratum_field(self) -> str | None:
        """The feature or label that `split.stratify` names, by itself or by its column, if it names one."""
        if (name := self.splitter.stratify) is None or name in self.fields:
            return name
        readers = [field for field, kind in self.fields.items() if _source_column(field, kind) == name]
        return max(readers, key=lambda field: self.fields[field].is_categorical, default=None)

    @property
    def split_column(self) -> str | None:
        """The source column that is read just to decide the split."""
        if self.splitter.stratify is None:
            return self.splitter.source_column
        return self.splitter.stratify if self.stratum_field is None else None

    @property
    def base(self) -> str:
        """The folder that relative paths start from."""
        return self._base

    @property
    def fields(self) -> dict[str, Kind]:
        """The features, then the labels."""
        return {**self.features, **self.labels}

    @property
    def encodable(self) -> dict[str, Encodable]:
        """The features that name an encoder."""
        return {name: kind for name, kind in self.features.items() if isinstance(kind, Encodable) and kind.encoder}

    @property
    def crossed(self) -> dict[str, Kind]:
        """The source columns that crosses are made from, each with the kind that reads it."""
        names = [name for kind in self.features.values() for name in kind.ingredients if name not in self.features]
        return dict.fromkeys(names, Category(verbatim=self.verbatim))

    @property
    def inputs(self) -> dict[str, Kind]:
        """All that a model's answer depends on: the features, and the crossed columns."""
        return self.features | self.crossed

    @property
    def splitter(self) -> Split:
        """The `split` section, or the default one."""
        return self.split or Split()

    @property
    def functions(self) -> list[FunctionRef]:
        """All the functions of the user's that it names."""
        return [*self.steps, *([self.transform] if self.transform else []), *self.train.functions]

    def source_column(self, name: str) -> str | None:
        """Returns the column that a field or an input is read from; None for one that is made of others."""
        kind = self.labels.get(name) or self.features.get(name)
        return name if kind is None else _source_column(name, kind)

    def place(self, name: str) -> str:
        """Says where a feature or label stands in the spec, to begin an error."""
        return f"{self._where}, {'labels' if name in self.labels else 'features'}.{name}"

    def place_of_column(self, column: str) -> str:
        """Says where the spec, or else the command, asks for a source column, to begin an error."""
        for name, kind in self.fields.items():
            if column in (_source_column(name, kind), *kind.ingredients):
                return self.place(name)
        if self.weight and column == self.weight.column:
            return f"{self._where}, weight"
        if column in self.keep:
            return f"{self._where}, keep"
        return f"{self._where}, split" if column == self.split_column else "--by"

    def with_fields(self, fields: Mapping[str, Kind]) -> Self:
        """Returns the spec with these kinds for its features and labels."""
        return self.model_copy(
            update={
                "features": {name: fields[name] for name in self.features},
                "labels": {name: fields[name] for name in self.labels},
            }
        )

    def reading_from(self, paths: list[str]) -> Self:
        """Returns the spec with other paths as its source."""
        return self.model_copy(update={"source": self.source.model_copy(update={"path": paths})})

    def as_dict(self) -> dict[str, Any]:
        """Returns the spec as plain values that `load` reads back."""
        return self.model_dump(mode="json", exclude_none=True)


def _source_column(name: str, kind: Kind) -> str | None:
    if kind.ingredients:
        return None
    return name if kind.column is None else kind.column
