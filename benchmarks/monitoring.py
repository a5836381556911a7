"""Times `evaluate` and `check` beside `predict`, what the checks add to `predict`, and a `Predictor`'s one row."""

import time

import numpy as np
import pandas as pd
from timing import WORK, fresh, header, python, row

import recordmill

ROWS = 2_000_000
SPEC = {
    "features": {
        **dict.fromkeys(["amount", "age", "balance", "visits"], "number"),
        **dict.fromkeys(["shop", "city", "plan", "device"], "category"),
        "abroad": "boolean",
        "at": "datetime",
    },
    "labels": {"fraud": "boolean"},
}
UNCHECKED = """
from beam_pipeline.analysis.observing import BlockObserver
from beam_pipeline.drift.compare import Training
from recordmill import cli
BlockObserver.__init__ = BlockObserver.add_to = lambda *arguments: None
Training.of = lambda *arguments: Training(None, [], None)
Training.findings = lambda *arguments: []
cli.main()
"""


def table(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.lognormal(6, 1, rows).round(2) for name in ("amount", "age", "balance", "visits")})
    for name, count in {"shop": 5000, "city": 300, "plan": 4, "device": 12}.items():
        frame[name] = pd.Series(rng.integers(0, count, rows)).map(f"{name} {{}}".format)
    frame["abroad"] = rng.choice(["yes", "no"], rows)
    frame["at"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 500_000, rows), "min")
    return frame.assign(fraud=np.log(frame.amount) + rng.normal(size=rows) > 8)


def written(frame: pd.DataFrame) -> pd.DataFrame:
    """As a person's file has them."""
    return frame.assign(amount=frame.amount.map("{:,.2f}".format), at=frame["at"].dt.strftime("%d-%m-%Y %H:%M")).astype(
        str
    )


def time_commands(model: object) -> None:
    if not (data := WORK / f"monitoring-{ROWS}.csv").exists():
        table(ROWS, 1).to_csv(data, index=False)
    predict = ["predict", model, data, "--out", WORK / "predictions.parquet", "--overwrite"]
    runs = {
        "`predict`": ["-m", "recordmill", *predict],
        "`predict`, with the checks cut out": ["-c", UNCHECKED, *predict],
        "`evaluate --by plan --by city`": ["-m", "recordmill", "evaluate", model, data, "--by=plan", "--by=city"],
        "`check`": ["-m", "recordmill", "check", model, data],
    }
    rounds = [{title: python(*line) for title, line in runs.items()} for _ in range(3)]
    seconds = {title: np.median([timed[title].seconds for timed in rounds]) for title in runs}
    header(f"{ROWS:,} rows of ten columns, median of three", "Seconds", "Against `predict`", "GiB")
    for title, taken in seconds.items():
        row(title, f"{taken:.1f}", f"{taken / seconds['`predict`']:.2f}", f"{rounds[0][title].gibibytes:.1f}")


def time_one_row(model: object) -> None:
    predictor, frame = recordmill.Predictor(model), table(500, 2).drop(columns="fraud")
    cases = {
        "a dict of text, with a day-first date and `1,250.00`": [
            [cells] for cells in written(frame).to_dict("records")
        ],
        "a dict of numbers and ISO dates": [[cells] for cells in frame.astype({"at": str}).to_dict("records")],
        "a DataFrame": [frame[index : index + 1] for index in range(len(frame))],
    }
    header("`Predictor`, one row", "Median, ms", "99th percentile", "At most")
    for title, requests in cases.items():
        taken = []
        for request in requests:
            start = time.perf_counter()
            answer = predictor.predict(request)
            taken.append(1000 * (time.perf_counter() - start))
            assert answer.error.isna().all()
        row(title, *(f"{value:.1f}" for value in np.quantile(taken, [0.5, 0.99])), 5)


if __name__ == "__main__":
    if not (model := WORK / "monitoring-model").exists():
        recordmill.prepare(SPEC, data := fresh(), written(table(50_000, 0)))
        recordmill.train(data, model, epochs=2)
    time_one_row(model)
    time_commands(model)
