"""What the benchmarks share: their data, and whole processes timed one at a time."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("BENCH_DIR", HERE.parent / "work")).resolve()
os.environ["NO_GCE_CHECK"] = "true"


class Timed(NamedTuple):
    seconds: float
    gibibytes: float
    """The peak resident memory of the largest process."""
    output: str


def python(*arguments: object) -> Timed:
    os.sync()  # So that no run pays for writing out the last one's files.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors, cwd=HERE)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{arguments} failed:\n{errors.read()[-3000:]}")
        return Timed(seconds, usage.ru_maxrss / 2**20, output.read())


def fresh(name: str = "out") -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def workload(name: str, rows: int) -> Path:
    folder = WORK / f"{name}-{rows}"
    if not (folder / "spec.yaml").exists():
        python("make_data.py", name, rows, folder)
    return folder


def prepare(folder: Path, *flags: object) -> Timed:
    return python("-m", "recordmill", "prepare", folder / "spec.yaml", "--out", fresh(), *flags)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
