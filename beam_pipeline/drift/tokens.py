"""Categories, sets, words and booleans: which were common in training, and how new ones differ."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from beam_pipeline.drift.finding import Bar, Change
from beam_pipeline.drift.shares import Judge, Share, as_common
from recordmill_core import arrays
from recordmill_core.errors import brief, listed, nearest
from recordmill_core.storage import Entry

# A model folder gets deployed, so it names only tokens that too many rows share to point at any one.
_COMMON_SHARE, _COMMON_COUNT = 0.01, 10
_BARS, _EXAMPLES = 8, 3
IsKnown = Callable[[pa.Array], np.ndarray]
"""Marks the tokens that a feature's vocabulary has."""


class TokenShares(NamedTuple):
    """The distinct tokens of a sample, commonest first. Each row counts once, shared among its tokens."""

    tokens: pa.Array
    shares: np.ndarray
    counts: np.ndarray
    rows: int

    @classmethod
    def of(cls, token_lists: pa.Array) -> Self:
        tokens, lengths = arrays.unnest(token_lists)
        encoded, rows = tokens.dictionary_encode(), int(np.count_nonzero(lengths))
        which = arrays.numpy(encoded.indices)
        shares = np.bincount(which, np.repeat(1 / lengths.clip(1), lengths)) / max(1, rows)
        order = np.argsort(-shares, kind="stable")
        return cls(encoded.dictionary.take(order), shares[order], np.bincount(which)[order], rows)

    def share(self, where: np.ndarray) -> Share:
        return Share(min(1.0, float(self.shares[where].sum())), self.rows)


class Tokens(Entry):
    """What training says of a column's tokens."""

    rows: int
    common: dict[str, float] = Field(default_factory=dict)
    """The share of each common token."""
    next_share: float = 1
    """That of the commonest among the others."""
    unknown: float | None = None
    """The share of tokens that the vocabulary is expected to lack in new rows."""
    is_assumed: bool = False
    """Whether that is only a bound, for want of a figure."""

    @classmethod
    def of(cls, sample: TokenShares, unknown: float | None, is_private: bool) -> Self:
        is_common = (sample.shares >= _COMMON_SHARE) & (sample.counts >= _COMMON_COUNT) & (not is_private)
        common = dict(zip(sample.tokens.filter(is_common).to_pylist(), sample.shares[is_common].tolist(), strict=True))
        return cls(
            rows=sample.rows, common=common, next_share=sample.shares[~is_common].max(initial=0), unknown=unknown
        )


def _letters(token: str) -> str:
    return re.sub(r"[\W_]", "", token.casefold())


def _unknown(old: Tokens, new: TokenShares, is_known: IsKnown, judge: Judge) -> Iterator[Change]:
    if old.unknown is None:
        return
    is_unknown = ~is_known(new.tokens)
    after, before = new.share(is_unknown), Share(old.unknown, old.rows)
    if (rise := judge.change(after, before, is_total=bool(is_unknown.all()))) <= 0:
        return
    examples = new.tokens.filter(is_unknown)[:_EXAMPLES].to_pylist()
    usual = f"where over {before} is unusual" if old.is_assumed else f"against {before} in training"
    predicate = f"has {after} unknown tokens, such as {listed(examples)}, {usual}"
    by_letters = {_letters(token): token for token in old.common}
    letters = _letters(examples[0])
    # A token with other figures, such as a new id, is another thing.
    alike = [known for known in by_letters if re.findall(r"\d", known) == re.findall(r"\d", letters)]
    if (spelled := nearest(letters, alike)) is not None:
        predicate += f"; {brief(examples[0])} may be another spelling of {brief(by_letters[spelled])}"
    yield Change(rise, predicate)


def _shifted(old: Tokens, new: TokenShares, judge: Judge) -> Iterator[Change]:
    found = dict(zip(new.tokens[: len(old.common) + 1].to_pylist(), new.shares, strict=False)) | _common_shares(
        old, new
    )
    after = Share(np.array(list(found.values())), new.rows)
    before = Share(np.array([old.common.get(token, old.next_share) for token in found]), old.rows)
    changes = judge.change(after, before, as_common(before), is_total=len(new.tokens) == 1)
    is_common = np.array([token in old.common for token in found])
    sizes = np.where(is_common, np.abs(changes), changes)  # Of the others, only the most that they had is known.
    if sizes.max() > 0:
        best = int(np.argmax(sizes * np.where(changes > 0, 1.01, 1)))  # Where two are alike, name the one that rose.
        shares = [Share(min(1, side.value[best]), side.rows) for side in (after, before)]
        bound = "" if is_common[best] or not shares[1].value else "at most "
        token = brief(list(found)[best])
        yield Change(sizes[best], f"has {token} as {shares[0]} of its tokens, against {bound}{shares[1]} in training")


def _common_shares(old: Tokens, new: TokenShares) -> dict[str, float]:
    places = pc.index_in(pa.array(old.common, pa.string()), new.tokens).to_pylist()
    return {token: 0 if place is None else new.shares[place] for token, place in zip(old.common, places, strict=True)}


def _bars(old: Tokens, new: TokenShares, is_known: IsKnown) -> list[Bar]:
    shown = list(_common_shares(old, new).items())[:_BARS]
    bars = [(token, old.common[token], float(share)) for token, share in shown]
    if old.unknown is not None:
        bars.append(("(unknown tokens)", old.unknown, new.share(~is_known(new.tokens)).value))
    before, after = (max(0.0, 1 - sum(shares)) for shares in list(zip(*bars, strict=True))[1:] or [(), ()])
    return [*bars, ("(all others)", before, after)] if max(before, after) > 1e-3 else bars


def token_changes(old: Tokens, new: TokenShares, is_known: IsKnown, judge: Judge) -> list[Change]:
    """Compares a column's tokens."""
    changes = [*_unknown(old, new, is_known, judge), *_shifted(old, new, judge)] if new.rows else []
    return changes if old.is_assumed else [change._replace(bars=_bars(old, new, is_known)) for change in changes]
