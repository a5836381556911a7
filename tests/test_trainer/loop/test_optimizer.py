import keras
import numpy as np
import tensorflow as tf

from trainer.loop.optimizer import Optimizer
from trainer.model.row_embedding import RowEmbedding, reading_by_rows


def test_an_overflow_skips_the_step_and_lowers_the_loss_scale():
    weight, optimizer = keras.Variable([1.0, 1.0]), keras.optimizers.LossScaleOptimizer(Optimizer(0.1, 8), 1024.0)
    optimizer.apply([tf.constant([np.inf, 1.0])], [weight])
    assert (weight.numpy().tolist(), float(optimizer.scale_loss(1.0))) == ([1, 1], 512)
    optimizer.apply([tf.constant([512.0, -512.0])], [weight])
    assert weight.numpy()[0] < 1 < weight.numpy()[1]


def test_only_the_rows_that_a_batch_touched_move():
    ids = keras.Input((), dtype="int64")
    stock = keras.Model(ids, keras.layers.Embedding(4, 2)(ids))
    model, optimizer = reading_by_rows(stock), Optimizer(0.1, 8)
    assert [type(twin.layers[-1]) for twin in (stock, model)] == [keras.layers.Embedding, RowEmbedding]
    optimizer.build(model.weights)
    (before,) = model.get_weights()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(np.array([1, 3, 1])))
    optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    assert (model.get_weights()[0] < before).all(1).tolist() == [False, True, False, True]
