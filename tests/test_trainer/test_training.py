import json
import os
import socket
import subprocess
import sys
import time

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, command, fails, manifest_of

import recordmill
from recordmill_core.folder.manifest import Sizing
from recordmill_core.folder.tensors import Target
from recordmill_core.folder.training import Training
from recordmill_core.metrics.scorers import scorer_for
from trainer.input.folders import DataFolders
from trainer.loop.checkpoints import Checkpoint
from trainer.model import network as models
from trainer.model.heads import outcomes_of


def scored(task, classes, truth, outputs):
    target, outputs = Target(task=task, classes=classes, counts=[1] * len(classes)), np.array(outputs, np.float32)
    return scorer_for(target, outcomes_of(target, np.array(truth), outputs, np.zeros(len(truth)), [])).metrics()


def test_predicting_nothing_scores_nothing():
    metrics = scored("set", list("abcd"), [[1, 1, 0, 0], [0, 0, 0, 1]], np.full((2, 4), -20))
    assert (metrics["micro_f1"], metrics["macro_f1"], "accuracy" in metrics) == (0, 0, False)


def test_metrics_against_their_definitions():
    rng = np.random.default_rng(0)
    truth = rng.random(300) < 0.3
    logits = truth + rng.normal(size=300)
    metrics = scored("boolean", ["false", "true"], truth, logits[:, None])
    assert metrics["auc"] == pytest.approx((logits[truth][:, None] > logits[~truth]).mean(), abs=1e-3)
    assert metrics["accuracy"] == ((logits >= 0) == truth).mean()
    assert scored("category", list("abc"), [0, 0, 1], [[1, 0, 0], [0, 1, 0], [0, 1, 0]])["macro_f1"] == pytest.approx(
        2 / 3
    )
    assert scored("number", [], [1.0, 3.0], [[1.0], [2.0]]) == pytest.approx(
        {"r2": 0.5, "rmse": 0.5**0.5, "mae": 0.5, "loss": 0}
    )


def test_rare_positives_are_found(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.01
    frame = pd.DataFrame({"x": rng.normal(size=20_000) + 2.5 * labels, "y": labels})
    recordmill.prepare({"features": {"x": "number"}, "labels": {"y": "boolean"}}, tmp_path / "data", frame)
    metrics = recordmill.train(tmp_path / "data", tmp_path / "model", epochs=2)["test"]["y"]
    assert metrics["recall"] > 0.25 and metrics["precision"] > 0.2


def test_the_unknown_id_is_learned_without_an_eval_split(tmp_path):
    """Rare tokens mean yes, and so should one that was never seen."""
    tokens = [f"rare{n}" if n % 4 == 0 else f"common{n % 4}" for n in range(600)]
    frame = pd.DataFrame({"t": tokens, "y": [token.startswith("rare") for token in tokens]})
    recordmill.prepare(
        {"features": {"t": "category"}, "labels": {"y": "boolean"}, **ALL_TRAIN}, tmp_path / "data", frame
    )
    assert recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=100)["held_out"]["y"]["accuracy"] == 1
    assert recordmill.predict(tmp_path / "model", pd.DataFrame({"t": ["new"]})).y_score[0] > 0.9


@pytest.mark.slow
def test_one_seed_gives_one_result_and_the_best_weights(plain, tmp_path):
    options = {"patience": 1, "learning_rate": 0.02, "overwrite": True}
    first, again, other = (recordmill.train(plain, tmp_path, seed=seed, **options) for seed in (1, 1, 2))
    assert first == again != other
    history = Checkpoint(str(tmp_path / "checkpoints")).state().history
    assert other["eval"]["is_big"]["loss"] == pytest.approx(min(done.eval_loss for done in history), rel=1e-5)
    assert history[-1].step < 2000
    events = [
        event
        for path in (tmp_path / "logs").rglob("events*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
    ]
    assert {value.tag for event in events for value in event.summary.value} == {"train_loss", "eval_loss"}
    with fails("already holds a model", "--overwrite"):
        recordmill.train(plain, tmp_path)


def test_ids_never_pass_through_a_float(tmp_path):
    frame = pd.DataFrame({"t": [f"t{n}" for n in range(300)], "y": 1.0})
    recordmill.prepare({"features": {"t": "category"}, "labels": {"y": "number"}, **ALL_TRAIN}, tmp_path, frame)
    outputs = models.build(
        DataFolders(tmp_path), Training(precision="mixed_bfloat16"), Sizing(rows=300, output_width=1), for_training=True
    )({"t": np.arange(256, 260)})["y"]
    assert len({row.tobytes() for row in outputs.numpy()}) == 4


@pytest.mark.parametrize(
    "options",
    [{"xla": True}, {"precision": "mixed_float16"}, {"precision": "mixed_bfloat16", "class_weights": "balanced"}],
    ids=str,
)
@pytest.mark.slow
def test_every_kind_trains_as_an_accelerator_would(prepared, tmp_path, options):
    assert recordmill.train(prepared, tmp_path, max_steps=50, **options)["test"]["zone"]["accuracy"] > 0.8


def test_a_model_of_ones_own(plain, tmp_path):
    def build(inputs, outputs):
        hidden = keras.layers.BatchNormalization()(keras.ops.expand_dims(inputs["x"], 1))
        return keras.Model(inputs, {name: keras.layers.Dense(width)(hidden) for name, width in outputs.items()})

    metrics = recordmill.train(
        plain, tmp_path, model=build, max_steps=200, learning_rate=0.05, precision="mixed_float16"
    )
    assert metrics["test"]["is_big"]["auc"] > 0.99
    assert keras.saving.load_model(tmp_path / "model.keras").count_params() == 6


@pytest.mark.slow
def test_a_killed_run_resumes_but_not_on_other_data(plain, prepared, tmp_path):
    checkpoint = Checkpoint(str(tmp_path / "checkpoints"))
    with subprocess.Popen(command("train", plain, "--out", tmp_path)) as process:
        while process.poll() is None and not os.path.exists(checkpoint.path):
            time.sleep(0.01)
        process.kill()
    step = checkpoint.state().step
    with fails("is not a model"):
        recordmill.predict(tmp_path, "any.csv")
    with fails("made from other data"):
        recordmill.train(prepared, tmp_path)
    resumed = subprocess.run(
        command("train", plain, "--out", tmp_path, "--max-steps", step + 25), capture_output=True, text=True
    )
    assert resumed.stderr.splitlines()[0] == f"Resuming from the checkpoint at step {step}."
    assert [done.step for done in checkpoint.state().history][-2:] == [step, step + 25]
    assert not list(tmp_path.glob(".recordmill*"))


TASK = """
import runpy, sys
sys.modules.update(dict.fromkeys(["recordmill", "beam_pipeline", "apache_beam", "tensorflow_transform", "tfx_bsl"]))
import tensorflow as tf
cpus = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv.pop(1))
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cpus)
runpy.run_module("trainer.task", run_name="__main__")
"""


def start_task(devices, *arguments, **environment):
    """Starts the trainer where Beam cannot be imported."""
    line = [sys.executable, "-c", TASK, *map(str, (devices, *arguments, "--max-steps", 100))]
    return subprocess.Popen(line, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def assert_every_row_counted_once(data, model):
    rows = recordmill.read(data, "test")
    accuracy = json.loads((model / "metrics.json").read_text())["test"]["is_big"]["accuracy"]
    assert len(rows) == manifest_of(data)["splits"]["test"]["rows"]
    assert 0.9 < accuracy == (recordmill.predict(model, rows).is_big == rows.is_big).mean()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_two_devices_without_beam_and_with_vertex_variables(plain, tmp_path, precision):
    variables = {f"AIP_{name}_DIR": f"{tmp_path}/{name}/" for name in ("MODEL", "CHECKPOINT", "TENSORBOARD_LOG")}
    task = start_task(2, plain, "--strategy", "mirrored", "--precision", precision, **variables)
    assert "Trained" in task.communicate(timeout=200)[0]
    assert_every_row_counted_once(plain, tmp_path / "MODEL")
    assert (tmp_path / "CHECKPOINT" / "last.zip").exists() and list((tmp_path / "TENSORBOARD_LOG").rglob("events*"))


@pytest.mark.slow
def test_two_workers_of_which_only_the_chief_writes(plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {
            job: [f"127.0.0.1:{listener.getsockname()[1]}"] for job, listener in (("master", one), ("worker", other))
        }
    configs = {job: json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}}) for job in cluster}
    tasks = [start_task(1, plain, "--out", tmp_path / job, TF_CONFIG=config) for job, config in configs.items()]
    try:
        assert [task.wait(200) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert_every_row_counted_once(plain, tmp_path / "master")
    assert not (tmp_path / "worker").exists()


def test_a_tpu_is_not_looked_for_elsewhere(plain, tmp_path):
    with fails("found no TPU"):
        recordmill.train(plain, tmp_path, strategy="tpu")


def test_an_idle_gpu_is_a_warning_or_if_it_was_asked_for_an_error(plain, tmp_path, monkeypatch):
    with fails("--device gpu", "finds no GPU"):
        recordmill.train(plain, tmp_path, device="gpu")
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.warns(UserWarning, match="has a GPU that TensorFlow cannot use"):
        recordmill.train(plain, tmp_path / "model", max_steps=1)


@pytest.mark.parametrize(("task", "strategy"), [("evaluator", "auto"), ("ps", "auto"), ("worker", "mirrored")])
def test_a_task_with_no_part_in_training_writes_nothing(plain, tmp_path, monkeypatch, task, strategy):
    cluster = {"chief": ["localhost:1"], task: ["localhost:2"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}}))
    assert (recordmill.train(plain, tmp_path, strategy=strategy), list(tmp_path.iterdir())) == ({}, [])
