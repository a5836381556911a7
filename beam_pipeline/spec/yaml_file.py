"""Reads a YAML spec. Every scalar stays text until the spec says what it is, so `no`, `007` and `2020` are names."""

from typing import Any

import yaml

from recordmill_core import files, limits
from recordmill_core.errors import Error

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null")


def read_yaml(path: str) -> Any:
    """Returns what a spec file holds, or raises an Error that says where it is malformed."""
    if (files.size(path) or 0) > limits.SPEC_BYTES:
        raise Error(f"{path} is larger than {limits.SPEC_BYTES >> 20} MiB, the limit for a spec. Is it the data?")
    text = files.read_text(path)
    try:
        _check_depth(text, path)
        return _Builder(path).value(yaml.compose(text, _Loader), 0)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Error(f"{path}, line {line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise Error(f"{path} is not valid YAML: {error}") from None


def _too_deep(path: str) -> Error:
    return Error(f"{path} is nested more than {limits.SPEC_DEPTH} levels deep, the limit for a spec.")


def _check_depth(text: str, path: str) -> None:
    """Measures depth on the flat stream of events, since composing a tree recurses."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.SPEC_DEPTH:
            raise _too_deep(path)


class _Builder:
    """Turns nodes into dicts, lists and text, within a budget that aliases cannot multiply."""

    def __init__(self, path: str) -> None:
        self.path, self.budget = path, limits.SPEC_VALUES

    def value(self, node: yaml.Node | None, depth: int) -> Any:
        self.budget -= 1
        if depth > limits.SPEC_DEPTH:
            raise _too_deep(self.path)
        if self.budget < 0:
            raise Error(f"{self.path} holds more than {limits.SPEC_VALUES:,} values, the limit for a spec.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        return node.value if node else None

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for key, item in node.value:
            where = f"{self.path}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise Error(f"{where}: a key must be a name. Put it in quotes.")
            if key.value in written:
                raise Error(f"{where}: the key {key.value!r} is given twice.")
            is_null = isinstance(item, yaml.ScalarNode) and not item.style and item.value in _NULLS
            value = None if is_null else self.value(item, depth + 1)
            if key.value == "<<" and isinstance(value, dict):
                merged |= value
            else:
                written[key.value] = value
        return merged | written
