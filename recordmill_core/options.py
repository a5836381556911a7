"""What every section of the spec shares: strict keys, names that stay text, and errors worded for people."""

import datetime
import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainSerializer, ValidationInfo, WithJsonSchema

from recordmill_core import files
from recordmill_core.errors import Error, brief, suggest
from recordmill_core.values import as_text

# Stands for a callable in a stored spec: callables are never written to a folder.
CALLABLE = "<callable>"


def _text(value: object) -> object:
    """Makes a name of what a spec that is a dict holds as another type. A float stays as it was typed."""
    if isinstance(value, float):
        return str(value)
    return as_text(value) if isinstance(value, int | datetime.date | os.PathLike) else value


def _listed(value: object) -> object:
    return [value] if isinstance(_text(value), str) or callable(value) else value


def base_folder(info: ValidationInfo) -> str:
    """Returns the folder that the spec's relative paths start from."""
    return str((info.context or {}).get("base", ""))


def _function(value: object) -> object:
    if callable(value) or value == CALLABLE or (isinstance(value, str) and ":" in value):
        return value
    raise ValueError(f"{brief(value)} does not name a function. Write file.py:name or package.module:name.")


def one_or_more(item: dict[str, Any]) -> WithJsonSchema:
    """Returns the JSON schema of an option that takes an item or a list of them."""
    return WithJsonSchema({"anyOf": [item, {"type": "array", "items": item}]})


_SCALAR = {"type": ["string", "number", "boolean"]}
Text = Annotated[str, BeforeValidator(_text), WithJsonSchema(_SCALAR)]
Texts = Annotated[list[Text], BeforeValidator(_listed), one_or_more(_SCALAR)]
Path = Annotated[Text, AfterValidator(lambda path, info: files.resolve(path, base_folder(info)))]
Paths = Annotated[list[Path], BeforeValidator(_listed), one_or_more(_SCALAR)]
FunctionRef = str | Callable[..., Any]
Function = Annotated[
    FunctionRef,
    BeforeValidator(_function),
    PlainSerializer(lambda function: CALLABLE if callable(function) else function),
    WithJsonSchema({"type": "string"}),
]
Functions = Annotated[list[Function], BeforeValidator(_listed), one_or_more({"type": "string"})]


class Options(pydantic.BaseModel):
    """A section of the spec. An unknown key is an error that suggests the nearest one."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


Section = TypeVar("Section", bound=Options)


def check(section: type[Section], given: object, where: str, base: str = "") -> Section:
    """Validates a section, or raises an Error with a line for each of its first faults."""
    try:
        return section.model_validate(given, context={"base": base})
    except pydantic.ValidationError as error:
        lines = []
        for fault in error.errors()[:5]:
            place = ".".join(str(step) for step in fault["loc"])
            if fault["type"] == "value_error":
                message = fault["msg"].removeprefix("Value error, ")
            elif fault["type"] == "missing":
                message = "this key is required."
            else:
                message = f"{fault['msg'].replace('Input should', 'should')}, not {brief(fault['input'])}."
            lines.append(f"{where}, {place}: {message}" if place else f"{where}: {message}")
        raise Error("\n".join(lines)) from None
