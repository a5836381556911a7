"""`--reuse-transform`: reads new rows as an existing data folder's were read, so that its graph fits them."""

from beam_pipeline.kinds import Kind
from beam_pipeline.spec.spec import Spec
from recordmill_core.errors import Error, listed
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Manifest
from recordmill_core.options import CALLABLE

# These say how cells are written, which may change as long as the stored values mean the same.
_CELL_FORMATS = {
    *("decimal", "unit", "format", "first_year", "form", "separator", "multi_hot"),
    *("folder", "true_values", "false_values", "packed", "indexed"),
}


def under_graph(spec: Spec, code: Code, old: Manifest, folder: str) -> Spec:
    """Returns the spec with the old folder's features, as they were inferred, and labels held to its classes."""
    was = Spec.load(old.spec)
    if differing := spec.features.keys() ^ was.features.keys() | spec.labels.keys() ^ was.labels.keys():
        raise Error(
            f"--reuse-transform: the features and labels differ from those of {folder} in {listed(sorted(differing))}."
        )
    if differing := set(spec.keep) ^ set(was.keep):
        raise Error(f"--reuse-transform: `keep` differs from that of {folder} in {listed(sorted(differing))}.")
    if (spec.weight and spec.weight.column) != (was.weight and was.weight.column):
        raise Error(f"--reuse-transform: `weight` differs from that of {folder}.")
    if not _has_same_transform(spec, code, old, folder):
        raise Error(f"--reuse-transform: `transform` is not the function that is part of the graph of {folder}.")
    fields: dict[str, Kind] = {}
    for name, kind in spec.fields.items():
        if option := _changed_option(kind, was.fields[name]):
            raise Error(f"{spec.place(name)}: `{option}` is not as it was in {folder}, whose graph is to be reused.")
        changes = {key: value for key, value in kind if key in kind.model_fields_set and key in _CELL_FORMATS}
        changes["inferred"] = [key for key in was.fields[name].inferred if key not in changes]
        if name in old.targets and old.targets[name].task in ("category", "set"):
            changes["vocabulary"] = old.targets[name].classes
        fields[name] = was.fields[name].model_copy(update=changes)
    return spec.with_fields(fields).model_copy(update={"step_inputs": was.step_inputs})


def _changed_option(kind: Kind, was: Kind) -> str | None:
    """Returns an option that the spec states, and with which the old graph would not fit the new rows."""
    before = was.model_dump()
    for key, value in kind.model_dump(include=kind.model_fields_set - _CELL_FORMATS).items():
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
