"""The caller's process is left as it was found."""

import os
import subprocess
import sys

import pytest
from helpers import write

THREADS = """
import concurrent.futures, csv, gc, logging, os, sys, recordmill

def state():
    variables = {"TF_CPP_MIN_LOG_LEVEL", "TF_USE_LEGACY_KERAS"} & set(os.environ)
    return gc.get_threshold(), list(logging.root.handlers), csv.field_size_limit(), variables, sys.stderr

before, spec = state(), {"source": "a.csv", "features": {"x": "category"}, "split": {"train": 1}}
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    print(list(pool.map(lambda n: recordmill.prepare(spec, f"out{n}").rows.written, range(3))), state() == before)
import keras, tensorflow as tf
print(tf.keras.Model is keras.Model, file=sys.stderr)
"""
TRAINING = """
import tensorflow as tf
import random, numpy as np, pandas as pd, recordmill

rows = pd.DataFrame({"a": np.arange(4096.0), "b": 1.0, "y": 1.0})
spec = {"features": {"a": "number", "b": "number"}, "labels": {"y": "number"}, "split": {"train": 1}}

def state():
    first_rows = next(iter(recordmill.load("data", seed=7, features="a")))[0].numpy().tolist()
    return random.getstate(), np.random.get_state()[1].tolist(), first_rows

recordmill.prepare(spec, "data", rows)
before = state()
recordmill.train("data", "model", max_steps=2)
print(state() == before)
"""


def run(script, folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=folder, env=environment)


@pytest.mark.slow
def test_prepare_runs_from_threads_and_keeps_stderr_keras_and_logging(tmp_path):
    write(tmp_path, {"a.csv": '"x"\na\nb\n'})
    result = run(THREADS, tmp_path)
    assert (result.stdout, result.stderr) == ("[2, 2, 2] True\n", "True\n")


@pytest.mark.slow
def test_train_reseeds_nothing_and_does_not_flood_the_log(tmp_path):
    result = run(TRAINING, tmp_path)
    assert (result.stdout, "RefCount" in result.stderr) == ("True\n", False)
