"""One epoch of `clicks`: recordmill's loop beside the same network under stock Keras `fit` and Adam.

Both read the same batches from `load`. Tracing and evaluation are left out of both rates.
"""

import sys
import time

from timing import WORK, fresh, header, prepare, python, row, workload


def ours(folder: str) -> tuple[float, float]:
    from recordmill_core.folder.training import Training
    from trainer.input.folders import DataFolders
    from trainer.loop.checkpoints import Checkpoint, State
    from trainer.loop.fitting import Fitter
    from trainer.loop.roles import Role
    from trainer.loop.stepper import Stepper
    from trainer.loop.strategies import connect

    calls, run, average = [], Stepper.run, Stepper.average

    def timed(method, counts):
        def call(self, *arguments):
            start, result = time.perf_counter(), method(self, *arguments)
            calls.append((arguments[-1] if counts else 0, time.perf_counter() - start))
            return result

        return call

    Stepper.run, Stepper.average = timed(run, True), timed(average, False)
    checkpoint = Checkpoint(str(fresh("checkpoint")))
    fitter = Fitter(
        DataFolders(folder),
        Training(epochs=1),
        connect("auto", Role.from_environment()),
        State(data="", settings={}),
        checkpoint,
    )
    list(fitter.rounds(None))
    steps, seconds = map(sum, zip(*calls[2:], strict=True))
    loss, _ = fitter.evaluator.loss_and_thresholds(fitter.evaluator.batches("eval"))
    return steps * fitter.schedule.batch_size / seconds, loss


def stock(folder: str) -> tuple[float, float]:
    import keras

    import recordmill
    from recordmill_core.folder.training import Training
    from trainer.input.folders import DataFolders
    from trainer.loop.schedule import Schedule
    from trainer.model.network import build

    data, ends = DataFolders(folder), []
    size, model = Schedule.of(Training(), data, 1).batch_size, build(data, Training())
    model.compile("adam", {"label": keras.losses.BinaryCrossentropy(from_logits=True)})
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter()))
    model.fit(recordmill.load(folder, "train", size), verbose=0, callbacks=[clock], shuffle=False)
    return (len(ends) - 1) * size / (ends[-1] - ends[0]), model.evaluate(
        recordmill.load(folder, "eval", size), verbose=0
    )


if __name__ == "__main__" and sys.argv[1:]:
    print(*{"ours": ours, "stock": stock}[sys.argv[1]](sys.argv[2]))
elif __name__ == "__main__":
    prepare(workload("clicks", 1_000_000))
    header("One epoch of clicks, 1,000,000 rows", "Rows a second", "Eval loss")
    for name, title in (("ours", "recordmill"), ("stock", "Keras `fit` and Adam")):
        rate, loss = map(float, python("training.py", name, WORK / "out").output.split())
        row(title, f"{rate:,.0f}", f"{loss:.4f}")
