"""`split.stratify` and `split.seed`."""

import numpy as np
import pandas as pd
import pytest
from helpers import fails
from hypothesis import given
from hypothesis import strategies as st

import recordmill
from beam_pipeline.spec.spec import Spec
from beam_pipeline.spec.splits import Split
from beam_pipeline.spec.strata import Census, Dealer, cuts_of
from recordmill_core.hashing import mix

SHARES = {"test": 0.15, "train": 0.7, "eval": 0.15}
SPEC = {"keep": ["id"], "features": {"x": "number"}, "labels": {"fraud": "boolean"}}


def census(sizes):
    classes = np.repeat(mix(np.arange(len(sizes))), sizes)
    return Census(np.random.default_rng(0).permutation(classes), mix(np.arange(len(classes))))


def counts_by_class(rows, which):
    return pd.crosstab(rows.classes, which).reindex(columns=range(3), fill_value=0).to_numpy()


@given(st.lists(st.integers(1, 200), min_size=1, max_size=20), st.integers(0, 5))
def test_each_class_is_within_a_row_of_its_share_and_in_train(sizes, seed):
    rows, split = census(sizes), Split(fractions=SHARES, seed=seed)
    counts = counts_by_class(rows, Dealer(split, cuts_of([rows], split), "task").assign(rows))
    assert np.abs(counts - counts.sum(1, keepdims=True) * list(SHARES.values())).max() <= 1
    assert counts[:, 1].all()


def test_many_small_classes_still_fill_every_split():
    rows, split = census([4] * 500), Split(fractions=SHARES)
    assert np.bincount(Dealer(split, cuts_of([rows], split), "task").assign(rows)) == pytest.approx(
        [300, 1400, 300], abs=3
    )


def test_without_a_census_a_task_deals_evenly_however_it_is_cut_into_blocks():
    rows, split = census([50_000, 200, 20]), Split(fractions=SHARES)
    whole, dealer = Dealer(split, None, "task").assign(rows), Dealer(split, None, "task")
    blocks = [Census(*pair) for pair in zip(*(np.array_split(values, 7) for values in rows), strict=True)]
    assert np.concatenate(list(map(dealer.assign, blocks))).tolist() == whole.tolist()
    counts = counts_by_class(rows, whole)
    assert np.abs(counts - counts.sum(1, keepdims=True) * list(SHARES.values())).max() < 4


def test_rejected_rows_do_not_count_and_neither_does_the_format(tmp_path):
    rows = pd.DataFrame({"id": range(330), "x": ["oops"] * 30 + ["1"] * 300, "fraud": np.arange(330) % 15 == 0})
    rows.to_csv(tmp_path / "in.csv", index=False)

    def members(name, data, **more):
        spec = SPEC | {"split": {"stratify": "fraud", **more}, "max_rejected": 0.1}
        notes = recordmill.prepare(spec, tmp_path / name, data=data).notes
        assert any("2 in eval, 2 in test" in note for note in notes)
        splits = [recordmill.read(tmp_path / name, split) for split in ("train", "eval", "test")]
        assert [(len(split), split.fraud.sum()) for split in splits] == [(240, 16), (30, 2), (30, 2)]
        return list(splits[1].id)

    assert members("frame", rows) == members("file", tmp_path / "in.csv") != members("seeded", rows, seed=3)
    assert recordmill.infer(rows[30:].assign(x=np.arange(300) % 7), "fraud")["split"]["stratify"] == "fraud"


@pytest.mark.parametrize(
    ("more", "word"),
    [
        ({"split": {"stratify": "fraud", "key": "id"}}, "`key`"),
        ({"split": {"stratify": "fraud", "column": "fold"}}, "`column`"),
        ({"split": {"stratify": "fraud"}, "source": {"explode": True}}, "`explode`"),
        ({"split": {"stratify": "x"}}, "category or a boolean"),
        ({"split": {"seed": 1, "column": "fold"}}, "`seed`"),
    ],
)
def test_what_cannot_be_stratified(more, word):
    with fails(word):
        Spec.load(SPEC | more)
