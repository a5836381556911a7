"""Trains with the defaults on public data sets: python quality.py DATA [NAME...].

DATA holds a folder, or a .tar.gz, for each, with the publisher's files. The peer on the wines needs scikit-learn.
"""

import json
import shutil
import sys
from pathlib import Path

from timing import HERE, fresh, header, python, row

import recordmill

SHOWN = {
    "adult": ["accuracy", "auc"],
    "banking77": ["accuracy"],
    "banking77/encoder": ["accuracy"],
    "cifar/encoder": ["accuracy"],
    "goemotions/fine_tuned": ["micro_f1", "macro_f1"],
    "goemotions": ["micro_f1", "macro_f1"],
    "spoken_digits": ["accuracy"],
    "wine_quality": ["r2"],
}


def boosted_r2(data: Path) -> float:
    from sklearn.ensemble import HistGradientBoostingRegressor

    train, test = (recordmill.read(data, split) for split in ("train", "test"))
    peer = HistGradientBoostingRegressor(random_state=0).fit(train.drop(columns="quality"), train.quality)
    return peer.score(test.drop(columns="quality"), test.quality)


if __name__ == "__main__":
    header("Data", "On the test split", "`recordmill run`")
    for name in sys.argv[2:] or SHOWN:
        folder, (data_set, _, variant) = fresh("quality"), name.partition("/")
        folder.mkdir(parents=True)
        if (archive := Path(sys.argv[1], f"{data_set}.tar.gz")).exists():
            shutil.unpack_archive(archive, folder, filter="data")
        for path in Path(sys.argv[1], data_set).glob("*"):
            shutil.copyfile(path, folder / path.name)
        shutil.copyfile(HERE.parent / "examples" / data_set / f"{variant or 'spec'}.yaml", folder / "spec.yaml")
        timed = python("-m", "recordmill", "run", folder / "spec.yaml", "--out", folder)
        (metrics,) = json.loads((folder / "model" / "metrics.json").read_text())["test"].values()
        figures = [f"{key} {metrics[key]:.4f}" for key in SHOWN[name]]
        figures += [f"the peer's {boosted_r2(folder / 'data'):.4f}"] if name == "wine_quality" else []
        row(name, ", ".join(figures), f"{timed.seconds:.0f} s")
