"""The spec's `source` section."""

import codecs
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field, NonNegativeInt

from recordmill_core.options import Options, Paths, Text, Texts

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class SourceOptions(Options):
    """Where the rows are, and how to read them."""

    path: Paths | dict[Text, Paths] = Field(default_factory=list)
    """Files, globs or folders; or those of each split, for data that is already split."""
    format: Literal["csv", "parquet", "jsonl", "tfrecord", "arrow", "excel", "files"] | None = None
    columns: Texts | None = None
    """The column names of a file with no header."""
    delimiter: str | None = None
    """A space also stands for any run of spaces, where the columns are aligned."""
    quote: str | None = None
    """`"` by default; `none` turns quoting off."""
    escape: Literal["backslash", "none"] | None = None
    """What stands before a quote within a quoted cell, where quotes are not doubled."""
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    skip_rows: NonNegativeInt = 0
    missing: Texts = Field(default_factory=list)
    """More cell values that mean missing, in every column."""
    path_columns: str | None = None
    """A pattern such as "{speaker}_{take}.tfrecord"."""
    explode: bool = False
    """Whether each record holds many rows, as lists of equal length."""

    @pydantic.field_validator("delimiter", "quote")
    @classmethod
    def _one_character(cls, value: str, info: pydantic.ValidationInfo) -> str:
        value = {"tab": "\t", "\\t": "\t"}.get(value, value)
        if (len(value) == 1 and value.isascii() and value not in "\r\n\0") or (info.field_name, value) == (
            "quote",
            "none",
        ):
            return value
        raise ValueError(f"{value!r} is not a single ASCII character.")

    @pydantic.field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
            return codecs.lookup(value).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding. Try utf-8, cp1252 or utf-16.") from None

    @pydantic.field_validator("path")
    @classmethod
    def _has_train(cls, value: list[str] | dict[str, list[str]]) -> list[str] | dict[str, list[str]]:
        if isinstance(value, dict) and "train" not in value:
            raise ValueError("one of the splits must be named 'train'.")
        return value

    @property
    def is_split(self) -> bool:
        return isinstance(self.path, dict)

    @property
    def patterns(self) -> list[str]:
        return [path for paths in self.path.values() for path in paths] if isinstance(self.path, dict) else self.path

    @property
    def path_column_names(self) -> list[str]:
        return _PLACEHOLDER.findall(self.path_columns or "")

    def values_in(self, path: str) -> dict[str, str] | None:
        """Returns the columns that `path_columns` finds at the end of a path, or None where it does not match."""
        if self.path_columns is None:
            return {}
        pieces = _PLACEHOLDER.split(self.path_columns)
        literals = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces[::2]]
        match = re.search(f"(?:^|/){'([^/]+?)'.join(literals)}$", path)
        return dict(zip(pieces[1::2], match.groups(), strict=True)) if match else None


def _as_mapping(given: Any) -> Any:
    return given if isinstance(given, Mapping | SourceOptions) else {"path": given}


SourceSection = Annotated[SourceOptions, BeforeValidator(_as_mapping, json_schema_input_type=SourceOptions | Texts)]
