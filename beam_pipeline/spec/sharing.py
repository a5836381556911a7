"""`shares`: gives a feature the vocabulary of another."""

from collections.abc import Mapping

from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.tokens import VOCABULARY_OPTIONS
from recordmill_core.errors import suggest


def with_shared_options(features: Mapping[str, Kind]) -> dict[str, Kind]:
    """Returns the features, with each one that `shares` given the vocabulary's options of the one that it names."""
    shared = dict(features)
    for name, kind in features.items():
        if not (rule := kind.vocabulary_rule) or (owner := rule.shares) is None:
            continue
        if owner not in features:
            raise ValueError(
                f"{name} shares {owner!r}, which is no feature. {suggest(owner, features.keys() - {name})}"
            )
        if not (owners_rule := features[owner].vocabulary_rule):
            raise ValueError(f"{name} shares {owner!r}, which has no vocabulary. Name a category, a set or a text.")
        if owners_rule.shares is not None:
            raise ValueError(f"{name} shares {owner!r}, which itself shares. Name the feature that does not.")
        options = {option: dict(features[owner])[option] for option in VOCABULARY_OPTIONS}
        for option, value in options.items():
            if dict(kind)[option] not in (None, value):
                raise ValueError(f"{name} has the vocabulary of {owner!r}, so set `{option}` there.")
        shared[name] = kind.model_copy(update=options)
    return shared
