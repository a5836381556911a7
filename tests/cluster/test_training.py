"""`load` and `train`, from a bucket and into one."""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
import services
from helpers import command, fails, tensors

import recordmill
from recordmill_core import files
from recordmill_core.folder.manifest import Manifest, ModelCard
from trainer.input import folders, remote_runs
from trainer.input.datasets import SplitDataset
from trainer.input.records import Selection
from trainer.loop.checkpoints import Checkpoint

COUNT = 100_000


@pytest.fixture(scope="module", params=[None, "gzip"])
def by_label(request, tmp_path_factory):
    """Rows that are sorted by their 20 classes, and that come in groups."""
    out, numbers = tmp_path_factory.mktemp("sorted"), np.arange(COUNT)
    labels = numbers * 20 // COUNT
    noisy = labels + np.random.default_rng(0).normal(0, 0.1, COUNT)
    frame = pd.DataFrame({"n": numbers, "group": numbers // 3, "x": noisy, "y": labels})
    spec = {
        "features": {"n": {"kind": "number", "scale": "none"}, "x": "number"},
        "labels": {"y": "category"},
        "split": {"train": 0.9, "test": 0.1, "key": "group"},
    }
    recordmill.prepare(spec, out, frame, compression=request.param)
    return out


@pytest.fixture
def streamed(by_label, bucket, monkeypatch):
    """The same folder in a bucket, read as a large one would be."""
    files.copy_tree(str(by_label), f"{bucket}/data")
    monkeypatch.setattr(folders, "_remote_access", lambda sizes: "runs")
    return f"{bucket}/data"


def selected(folder, selection):
    import tensorflow as tf

    batches = SplitDataset(folders.DataFolders(folder), "train").epochs(
        tf.data.Dataset.range(1), 512, True, selection, ["n"]
    )
    return np.sort(np.concatenate([batch["n"] for batch in batches]))


def test_a_bucket_gives_the_rows_that_a_disk_does(by_label, streamed, proxy, monkeypatch):
    proxy.fail(one_in=20, most=5)
    np.testing.assert_equal(*(tensors(folder, shuffle=True, seed=1) for folder in (streamed, by_label)))
    monkeypatch.setattr(remote_runs, "_PIECE_BYTES", 9000)  # Each run now comes in several pieces.
    np.testing.assert_equal(*(tensors(folder, "test") for folder in (streamed, by_label)))
    for selection in (Selection(shard=(1, 50)), Selection(between=(0.2, 0.3))):
        np.testing.assert_equal(*(selected(folder, selection) for folder in (streamed, by_label)))
    monkeypatch.setattr(folders, "_remote_access", lambda sizes: "shards")
    np.testing.assert_equal(*(selected(folder, Selection(between=(0.2, 1))) for folder in (streamed, by_label)))


def test_sorted_rows_train_as_well_as_from_a_disk(by_label, streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_runs, "_PIECE_BYTES", 9000)
    remote, local = (
        recordmill.train(folder, tmp_path / name, epochs=1)["test"]["y"]["accuracy"]
        for name, folder in (("remote", streamed), ("local", by_label))
    )
    assert remote > max(0.95, local - 0.01)


def test_a_damaged_shard_is_named(streamed, tmp_path):
    path = f"{streamed}/{Manifest.read(streamed).splits['train'].files[0]}"
    data = files.read(path)
    files.write(path, data[:500] + bytes([data[500] ^ 1]) + data[501:])
    with fails(path, "cannot be read whole"):
        recordmill.train(streamed, tmp_path, epochs=1)


def start(bucket, *flags, **environment):
    """Starts the trainer as Vertex AI does."""
    vertex = {"AIP_MODEL_DIR": f"{bucket}/model/", "AIP_CHECKPOINT_DIR": f"{bucket}/saved/", "CLOUD_ML_JOB_ID": "7"}
    line = command(f"{bucket}/data", *flags, module="trainer.task")
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return services.running(line, env=os.environ | vertex | environment, **output)


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def accuracy(bucket):
    return json.loads(files.read(f"{bucket}/model/metrics.json"))["test"]["is_big"]["accuracy"]


@pytest.mark.parametrize("has_faults", [False, True])
def test_a_killed_run_resumes_and_a_late_restart_changes_nothing(plain, bucket, proxy, has_faults):
    files.copy_tree(str(plain), f"{bucket}/data")
    checkpoint = Checkpoint(f"{bucket}/saved")
    proxy.fail(one_in=20) if has_faults else proxy.behave()
    with start(bucket, "--max-steps=100000") as process:
        services.until(lambda: process.poll() is not None or files.size(checkpoint.path))
    step = checkpoint.state().step
    with start(bucket, f"--max-steps={step + 100}") as process:
        assert f"Resuming from the checkpoint at step {step}.\nTraining on 1 CPU.\n" in finish(process)
    job = ModelCard.read(f"{bucket}/model").job
    with start(bucket, f"--max-steps={step + 100}") as process:
        assert "before it was restarted" in finish(process)
    assert (ModelCard.read(f"{bucket}/model").job, checkpoint.state().history[0].step) == (job, step)
    assert accuracy(bucket) > 0.9 and not [path for path in files.walk(bucket) if ".recordmill" in path]


def test_two_workers_and_an_evaluator(plain, bucket):
    files.copy_tree(str(plain), f"{bucket}/data")
    cluster = {task: [f"127.0.0.1:{services.free_port()}"] for task in ("chief", "worker", "evaluator")}
    chief, worker, evaluator = (
        start(bucket, "--max-steps=100", TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}}))
        for task in cluster
    )
    with chief as chief, worker as worker, evaluator as evaluator:
        assert "nothing to do" in finish(evaluator)
        assert "Trained" not in finish(worker)
        assert "on each of 2 workers" in finish(chief)
    assert accuracy(bucket) > 0.9
