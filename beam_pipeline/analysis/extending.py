"""`--extend-transform`: adds new tokens and classes to an old analysis. No id moves, and no scale."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.base import MAIN, Fitted
from beam_pipeline.kinds.classes import in_class_order
from beam_pipeline.kinds.measures import FieldStatistics, VocabularyRule
from beam_pipeline.kinds.tokens import RARE_COUNT
from recordmill_core import arrays, limits
from recordmill_core.errors import Error, listed
from recordmill_core.folder.tensors import FIRST_ID, Target

_SHOWN = 3


class Extended(NamedTuple):
    """One field, under the new graph."""

    fitted: Fitted
    tokens: pa.Array
    """Its whole vocabulary, if it is a feature that has one."""


def extended(kind: Kind, old: Fitted, old_tokens: pa.Array, statistics: FieldStatistics) -> Extended:
    """Takes what was decided for a field, and the statistics of the new rows alone."""
    fitted = old.model_copy(update={"notes": []}, deep=True)
    if old.target:
        return Extended(_with_new_labels(kind, fitted, old.target, statistics), old_tokens)
    if rule := kind.vocabulary_rule:
        return _with_new_tokens(rule, fitted, old_tokens, statistics)
    return Extended(fitted, old_tokens)


def _joined(noun: str, names: pa.Array) -> str:
    return f"{len(names):,} new {noun} joined, such as {listed(names[:_SHOWN].to_pylist())}."


def _with_new_tokens(
    rule: VocabularyRule, fitted: Fitted, old_tokens: pa.Array, statistics: FieldStatistics
) -> Extended:
    counted, tensor = statistics.vocabulary, fitted.tensors[MAIN]
    first_new = tensor.ids or FIRST_ID
    if fitted.constants.get("has_hashed"):  # A token that seems new may have an id already, which must not move.
        return Extended(fitted, old_tokens)
    is_new = ~arrays.mask(pc.is_in(counted.tokens, old_tokens))
    held = len(old_tokens) - fitted.constants.get("placeholders", 0)
    room = max(0, rule.limits.max_size - held) if rule.limits else len(is_new)
    new_tokens, counts = counted.tokens.filter(is_new)[:room], counted.counts[is_new][:room]
    notes = [_joined("tokens", new_tokens)] if len(new_tokens) else []
    if is_new.sum() > room:
        notes.append(f"max_size leaves no room for {is_new.sum() - room:,} or more new tokens. It may be raised.")
    has_buckets = first_new > FIRST_ID + held
    fitted.constants["has_hashed"] = bool(has_buckets and (is_new.sum() > room or counted.distinct > len(is_new)))
    fitted.notes.extend(notes if rule.shares is None else [])
    if not len(new_tokens):
        return Extended(fitted, old_tokens)
    # Hash buckets keep their ids, so they take lines in the vocabulary. No token starts with a space.
    buckets = [f" hash bucket {number}" for number in range(first_new - FIRST_ID - len(old_tokens))]
    fitted.constants["placeholders"] = fitted.constants.get("placeholders", 0) + len(buckets)
    common = [(first_new, first_new + int((counts > RARE_COUNT).sum()))] if rule.limits else []
    changes = {"ids": first_new + len(new_tokens), "common_ids": [*(tensor.common_ids or ()), *common] or None}
    fitted.tensors[MAIN] = tensor.model_copy(update=changes)
    return Extended(fitted, pa.concat_arrays([old_tokens, pa.array(buckets, pa.string()), new_tokens]))


def _with_new_labels(kind: Kind, fitted: Fitted, old: Target, statistics: FieldStatistics) -> Fitted:
    if old.task == "number":
        new = kind.fit(statistics).target
        assert new is not None
        ends = np.array([old.low, old.high, new.low, new.high], float)
        return fitted.model_copy(update={"target": old.model_copy(update={"low": ends.min(), "high": ends.max()})})
    seen = {name for measure in statistics.by_split.values() for name in measure.classes}
    known = set(old.classes)
    new_classes = [name for name in dict(kind).get("vocabulary") or in_class_order(seen) if name not in known]
    if len(classes := old.classes + new_classes) > limits.CLASSES:
        raise Error(f"it would have over {limits.CLASSES:,} classes, the limit.")
    before: Mapping[str, int] = dict(zip(old.classes, old.counts, strict=True))
    counts = [before.get(name, 0) + statistics.training.classes[name] for name in classes]
    if new_classes:
        fitted.notes.append(_joined("classes", pa.array(new_classes)))
        grown = {"ids": len(classes)} if old.task == "category" else {"shape": [len(classes)]}
        fitted.tensors[MAIN] = fitted.tensors[MAIN].model_copy(update=grown)
    return fitted.model_copy(update={"target": old.model_copy(update={"classes": classes, "counts": counts})})
