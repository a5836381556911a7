import os
import random
import signal

# Before anything imports Google's clients, which would otherwise ask the metadata server who they are.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import pytest
from helpers import EVERY_KIND, every_kind_frame

import recordmill

# A shell's background job starts with Ctrl-C ignored, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def same_draws():
    """Keras takes the seeds of new weights from Python's generator."""
    random.seed(0)


@pytest.fixture(scope="session")
def table():
    return every_kind_frame(400)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, table):
    """A data folder with every kind of feature and label."""
    out = tmp_path_factory.mktemp("prepared")
    recordmill.prepare(EVERY_KIND, out, data=table)
    return out


@pytest.fixture(scope="session")
def model(tmp_path_factory, prepared):
    out = tmp_path_factory.mktemp("model")
    recordmill.train(prepared, out, max_steps=150)
    return out


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """A small data folder that trains quickly."""
    out = tmp_path_factory.mktemp("plain")
    spec = {"features": {"x": "number", "colour": "category"}, "labels": {"is_big": "boolean"}}
    recordmill.prepare(spec, out, data=every_kind_frame(1000))
    return out
