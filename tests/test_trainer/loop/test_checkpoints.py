import numpy as np
import pytest
import tensorflow as tf
from helpers import fails

from trainer.loop.checkpoints import Checkpoint, State


@pytest.fixture
def saved(tmp_path):
    checkpoint = Checkpoint(str(tmp_path))
    checkpoint.save(State(data="rows", settings={}, step=7), [tf.Variable([1.0, 2.0])], [np.float32([3, 4])])
    return checkpoint


def test_variables_best_weights_and_state_come_back(saved):
    variable = tf.Variable([0.0, 0.0])
    (best,) = saved.restore([variable], [np.zeros(2, np.float32)])
    assert (saved.state().step, variable.numpy().tolist(), best.tolist()) == (7, [1, 2], [3, 4])


@pytest.mark.parametrize("shapes", [[3], [2, 2], []], ids=str)
def test_another_model_is_refused(saved, shapes):
    with fails("does not fit this model"):
        saved.restore([tf.Variable(tf.zeros(size)) for size in shapes], [np.zeros(2, np.float32)])


def test_damaged_weights_are_refused(saved, tmp_path):
    file = tmp_path / "last.zip"
    file.write_bytes(file.read_bytes().replace(np.float32([1, 2]).tobytes(), bytes(8)))
    with fails("damaged"):
        saved.restore([tf.Variable([0.0, 0.0])], [np.zeros(2, np.float32)])
