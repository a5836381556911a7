"""How often `check` names a broken column, and how often it cries wolf: python checking.py FOLDER_OF_TABLES.

A table's last column is its label. Two thirds of its rows train, and the samples come from the rest; they are drawn
with replacement where those are too few.
"""

import collections
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from timing import fresh, header, row

import recordmill

ROWS, SIZES, SOUND_TRIES = 1000, (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000), 40
FILLED = 0.3
rng = np.random.default_rng(0)


def some(cells: pd.Series, values: object) -> pd.Series:
    return cells.mask(rng.random(len(cells)) < FILLED, values)


def constant(cells: pd.Series) -> pd.Series:
    return pd.Series(rng.choice(cells.dropna()) if cells.count() else None, cells.index)


EITHER = {"empty": lambda cells: pd.Series(None, cells.index, cells.dtype), "constant": constant}
NUMBERS = EITHER | {
    "unit": lambda cells: cells * rng.choice([0.0929, 0.3048, 2.2046, 10, 100, 1000]),
    "default": lambda cells: some(cells, rng.choice([0, -1, -999])),
}
CATEGORIES = EITHER | {
    "default": lambda cells: some(cells, "unknown"),
    "spelling": lambda cells: cells.str.swapcase(),
    "unknown": lambda cells: some(cells, pd.Series(rng.integers(0, 50, len(cells))).map("new {}".format)),
}
LOOKUPS = {"lookup": lambda cells: some(cells, "K-" + cells)}


def drawn(frame: pd.DataFrame, rows: int) -> pd.DataFrame:
    return frame.sample(rows, replace=rows > len(frame), random_state=rng).reset_index(drop=True)


def prepared(train: pd.DataFrame) -> tuple[Path, dict[str, dict]]:
    """Returns a data folder, and each column's breaks. The first column of text goes through a lookup."""
    breaks = {name: NUMBERS if name in train.select_dtypes("number") else CATEGORIES for name in train}
    features = {name: "number" if breaks[name] is NUMBERS else "category" for name in train}
    if key := next((name for name in train if breaks[name] is CATEGORIES), None):
        values = {value: f"group {number}" for number, value in enumerate(train[key].dropna().unique())}
        features[key], breaks[key] = {"kind": "category", "lookup": {"values": values}}, CATEGORIES | LOOKUPS
    recordmill.prepare({"features": features}, out := fresh("checking"), train)
    return out, breaks


def measure(path: Path) -> None:
    frame = pd.read_csv(path).iloc[:, :-1].sample(frac=1, random_state=rng)
    train, rest = frame[: 2 * len(frame) // 3], frame[2 * len(frame) // 3 :]
    folder, breaks = prepared(train)
    named, cells_changed = collections.defaultdict(list), []
    for _ in range(max(1, 60 // len(breaks))):
        for column, ways in breaks.items():
            for way, broken in ways.items():
                sound = drawn(rest, ROWS)
                cells = broken(sound[column])
                if changed := int((cells.ne(sound[column]) & (cells.notna() | sound[column].notna())).sum()):
                    found = recordmill.check(folder, sound.assign(**{column: cells}))
                    named[way].append([finding["column"] for finding in found] == [column])
                    cells_changed += [] if named[way][-1] else [changed]
    alarms = [bool(recordmill.check(folder, drawn(rest, size))) for size in SIZES for _ in range(SOUND_TRIES)]
    tries = [hit for hits in named.values() for hit in hits]
    worst = min(named, key=lambda way: np.mean(named[way]))
    row(
        path.name.partition(".")[0],
        f"{np.mean(tries):.1%} of {len(tries)}",
        f"{worst}, {np.mean(named[worst]):.0%}",
        f"{np.median(cells_changed):.0f}" if cells_changed else "",
        f"{sum(alarms)} of {len(alarms)}",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header("Table", "Named alone", "Worst break", "Median cells changed in a miss", "False alarms")
    for path in sorted(Path(sys.argv[1]).iterdir()):
        measure(path)
