"""`--reuse-transform` and `--extend-transform`: reads new rows as a data folder's were, so that its graph fits them."""

from collections.abc import Mapping, Set

from beam_pipeline.kinds import Kind
from beam_pipeline.spec.spec import Spec
from recordmill_core.errors import Error, listed
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import ANALYSIS, Manifest
from recordmill_core.options import CALLABLE

# These say how cells are written, which may change as long as the stored values mean the same.
_CELL_FORMATS = {
    *("decimal", "unit", "format", "first_year", "form", "separator", "multi_hot"),
    *("folder", "true_values", "false_values", "packed", "indexed"),
}
# An extension may add to what these give.
_GROWING = {"max_size", "min_count", "vocabulary", "lookup"}


def under_graph(spec: Spec, code: Code, old: Manifest, folder: str) -> Spec:
    """Returns the spec with the old folder's features, as they were inferred, and labels held to its classes."""
    was = _comparable(spec, old, folder, "--reuse-transform")
    if not _has_same_transform(spec, code, old, folder):
        raise Error(f"--reuse-transform: `transform` is not the function that is part of the graph of {folder}.")
    fields = {name: _as_before(spec, name, was, folder) for name in was.fields}
    for name, target in old.targets.items():
        if target.task in ("category", "set") and not _is_by_position(fields[name]):
            fields[name] = fields[name].model_copy(update={"vocabulary": target.classes})
    return _with_fields_of(was, spec, fields)


def extending_graph(spec: Spec, old: Manifest, folder: str) -> tuple[Spec, list[str]]:
    """Does as `under_graph` does, but lets vocabularies and lookups grow. Also says what joined the lookups."""
    was = _comparable(spec, old, folder, "--extend-transform")
    if ANALYSIS not in old.inventory:
        raise Error(f"--extend-transform: {folder} is from before graphs could be extended. Prepare it again.")
    if spec.transform or was.transform:
        raise Error(
            "--extend-transform: the analyzers of a `transform` would see the new rows alone, and move its outputs. "
            "Use --reuse-transform, or prepare all the rows again."
        )
    fields, notes = {}, []
    for name in was.fields:
        before, kind = _as_before(spec, name, was, folder, _GROWING), spec.fields[name]
        changes = {key: value for key, value in kind if key in _GROWING and value is not None}
        if name in spec.labels and "vocabulary" in dict(kind) and not _is_by_position(before):
            changes.setdefault("vocabulary", None)  # A reused graph held the label to its classes.
        if bool(kind.lookup) > bool(before.lookup):
            raise Error(f"{spec.place(name)}: it has no `lookup` in {folder}, whose graph is to be extended.")
        if before.lookup and kind.lookup:
            if name in spec.labels and (keys := before.lookup.changed_keys(kind.lookup)):
                raise Error(f"{spec.place(name)}: its lookup would change the labels of old rows, for {listed(keys)}.")
            if kind.lookup.default != before.lookup.default:
                raise Error(f"{spec.place(name)}: its lookup's `default` is not as it was in {folder}.")
            changes["lookup"], note = before.lookup.extended_by(kind.lookup)
            notes += [f"{name}: {note}"] if note else []
        fields[name] = before.model_copy(update=changes)
    return _with_fields_of(was, spec, fields), notes


def _comparable(spec: Spec, old: Manifest, folder: str, flag: str) -> Spec:
    """Returns the old folder's spec, once it is known to name the same columns."""
    was = Spec.load(old.spec)
    if differing := spec.features.keys() ^ was.features.keys() | spec.labels.keys() ^ was.labels.keys():
        raise Error(f"{flag}: the features and labels differ from those of {folder} in {listed(sorted(differing))}.")
    if differing := set(spec.keep) ^ set(was.keep):
        raise Error(f"{flag}: `keep` differs from that of {folder} in {listed(sorted(differing))}.")
    if (spec.weight and spec.weight.column) != (was.weight and was.weight.column):
        raise Error(f"{flag}: `weight` differs from that of {folder}.")
    return was


def _as_before(spec: Spec, name: str, was: Spec, folder: str, free: Set[str] = frozenset()) -> Kind:
    kind, before = spec.fields[name], was.fields[name]
    if option := _changed_option(kind, before, free):
        raise Error(f"{spec.place(name)}: `{option}` is not as it was in {folder}, whose graph the rows must fit.")
    changes = {key: value for key, value in kind if key in kind.model_fields_set and key in _CELL_FORMATS}
    return before.model_copy(update=changes | {"inferred": [key for key in before.inferred if key not in changes]})


def _is_by_position(label: Kind) -> bool:
    """Whether its cells point into its own `vocabulary`, whose order an extended graph's classes need not have."""
    options = dict(label)
    return bool(options.get("vocabulary") and (options.get("indexed") or options.get("multi_hot")))


def _with_fields_of(was: Spec, spec: Spec, fields: Mapping[str, Kind]) -> Spec:
    """The fields keep their old order, which is that of the graph's table and of a model's weights."""
    in_order = was.with_fields(fields)
    return spec.model_copy(
        update={"features": in_order.features, "labels": in_order.labels, "step_inputs": was.step_inputs}
    )


def _changed_option(kind: Kind, was: Kind, free: Set[str]) -> str | None:
    """Returns an option that the spec states, and with which the old graph would not fit the new rows."""
    before = was.model_dump()
    for key, value in kind.model_dump(include=kind.model_fields_set - _CELL_FORMATS - free).items():
        # The old spec has the source's markers too.
        is_same = set(value) <= set(was.missing) if key == "missing" else value == before.get(key)
        if not is_same:
            return key
    return None


def _has_same_transform(spec: Spec, code: Code, old: Manifest, folder: str) -> bool:
    was = old.spec.get("transform")
    if not was or not spec.transform:
        return not was and not spec.transform
    if old.transform:
        return old.transform == code.digest(spec.transform)
    # Format 1 has no digest, and so nothing to tell one callable from another by.
    return (
        callable(spec.transform)
        if was == CALLABLE
        else Code.read(old, folder).digest(was) == code.digest(spec.transform)
    )
