import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_TRAIN, EVERY_KIND, fails, manifest_of, tensors

import recordmill

COUNT = 200_000


@pytest.fixture(scope="module")
def by_label(tmp_path_factory):
    """Many more rows than a shuffle pool holds, sorted by their 20 classes."""
    folder, labels = tmp_path_factory.mktemp("sorted"), np.arange(COUNT) * 20 // COUNT
    noisy = labels + np.random.default_rng(0).normal(0, 0.1, COUNT)
    pd.DataFrame({"n": np.arange(COUNT), "x": noisy, "y": labels}).to_csv(folder / "a.csv", index=False)
    features = {"n": {"kind": "number", "scale": "none"}, "x": "number"}
    recordmill.prepare({"source": folder / "a.csv", "features": features, "labels": {"y": "category"}}, folder / "out")
    return folder / "out"


def test_a_sorted_file_comes_out_mixed(by_label):
    labels = tensors(by_label, shuffle=True, seed=0)["y"]
    assert min(len(set(labels[start : start + 512])) for start in range(0, len(labels) - 512, 512)) >= 12


@pytest.mark.slow
def test_a_sorted_file_trains_well(by_label, tmp_path):
    assert recordmill.train(by_label, tmp_path, epochs=1)["test"]["y"]["accuracy"] > 0.97


def test_each_epoch_gives_each_row_once_in_a_new_order(by_label):
    def epochs(seed):
        dataset = recordmill.load(by_label, "train", 1000, seed=seed, features="n")
        return [np.concatenate([n for n, _ in dataset.as_numpy_iterator()]) for _ in range(2)]

    first, second = epochs(1)
    np.testing.assert_equal(np.sort([first, second]), [recordmill.read(by_label, "train").n.to_numpy()] * 2)
    assert (first != second).any()
    np.testing.assert_equal(epochs(1), [first, second])


@pytest.mark.parametrize("split", ["train", "test"])
def test_shards_share_the_rows_out(by_label, split):
    parts = [tensors(by_label, split, shuffle=True, shard=(index, 3), batch_size=4096)["n"] for index in range(3)]
    np.testing.assert_equal(np.sort(np.concatenate(parts)), recordmill.read(by_label, split).n.to_numpy())
    assert min(map(len, parts)) > 0.8 * max(map(len, parts))


def test_features_and_labels_work_like_indexing(prepared):
    features, labels = recordmill.load(prepared, "test", features=["x", "colour"], labels="zone").element_spec
    assert (set(features), labels.shape.as_list()) == ({"x", "x_missing", "colour"}, [None])
    with fails("Did you mean 'colour'?"):
        recordmill.load(prepared, "test", features="color")
    with fails("no split 'valid'"):
        recordmill.load(prepared, "valid")


@pytest.mark.slow
def test_materialized_and_compressed_records_give_the_same_tensors(prepared, table, tmp_path):
    recordmill.prepare(EVERY_KIND, tmp_path, table, materialize=True, compression="gzip")
    expected = tensors(prepared)
    np.testing.assert_equal(tensors(tmp_path, augment={"note": lambda note: note}), expected)
    pd.testing.assert_frame_equal(recordmill.read(tmp_path, "test"), recordmill.read(prepared, "test"))
    shutil.rmtree(tmp_path / "transform_fn")
    np.testing.assert_equal(tensors(tmp_path), expected)


def test_an_empty_split_gives_no_rows(tmp_path):
    recordmill.prepare(
        {"features": {"x": "number"}, "split": ALL_TRAIN["split"] | {"test": 0}}, tmp_path, pd.DataFrame({"x": [1]})
    )
    assert list(recordmill.load(tmp_path, "test", shuffle=True)) == []
    assert recordmill.read(tmp_path, "test").shape == (0, 1)


@pytest.mark.parametrize("damage", ["deleted", "cut", "flipped"])
def test_a_damaged_shard_is_named(plain, tmp_path, damage):
    folder = shutil.copytree(plain, tmp_path / "data")
    shard = folder / manifest_of(folder)["splits"]["train"]["files"][0]
    content = shard.read_bytes()
    shard.write_bytes(content[:-10] if damage == "cut" else content[:-10] + bytes([content[-10] ^ 1]) + content[-9:])
    if damage == "deleted":
        shard.unlink()
    with fails(str(shard)):
        recordmill.train(folder, tmp_path / "model")


def test_stock_tf_transform_gives_the_size_of_each_embedding(prepared):
    import tensorflow_transform as tft

    output, found = tft.TFTransformOutput(str(prepared)), tensors(prepared)
    sizes = {name: output.num_buckets_for_transformed_feature(name) for name in ("colour", "band", "zone")}
    assert sizes == {name: found[name].max() + 1 for name in sizes}
