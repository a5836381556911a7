"""Requests, bytes and time on Cloud Storage's emulator. Run it as `make test-cluster` does, with loopback alone.

It fails if a count or the memory misses its target. Times are only shown.
"""

import io
import os
import re
import sys

import numpy as np
import pandas as pd
import PIL.Image
from timing import HERE, WORK, header, python, row, workload

from recordmill_core import files, threads
from recordmill_core.folder.manifest import Manifest

sys.path.append(str(HERE.parent / "tests" / "cluster"))
import services
from proxy import proxy_to

ROWS, DELAY = 250_000, 0.03
LOAD = """
import resource, sys, time, recordmill
load, start = recordmill.load, time.perf_counter()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
batches = load(sys.argv[1], "train", batch_size=256)
batches.reduce(0, lambda count, batch: count + 1)
print(time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20)
"""
missed = []


def check(title: str, value: float, most: float) -> None:
    row(title, f"{value:.2f}", most)
    if value > most:
        missed.append(title)


def prepare(folder: str, out: str) -> float:
    return python("-m", "recordmill", "prepare", f"{folder}/spec.yaml", "--out", out).seconds


def put_clicks(rows: int, bucket: str) -> str:
    files.copy_tree(str(workload("clicks", rows)), f"{bucket}/clicks-{rows}")
    return f"{bucket}/clicks-{rows}"


def put_small_files(folder: str) -> str:
    table = pd.DataFrame({"x": range(100)}).to_csv(index=False)
    threads.each(lambda number: files.write(f"{folder}/rows/{number}.csv", table), range(1000), folder)
    files.write(f"{folder}/spec.yaml", "source: rows\nfeatures: {x: number}")
    return folder


def put_images(folder: str) -> str:
    pixels = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(image := io.BytesIO(), "JPEG")
    names = [f"{number}.jpg" for number in range(2000)]
    threads.each(lambda name: files.write(f"{folder}/{name}", image.getvalue()), names, folder)
    files.write(f"{folder}/rows.csv", "\n".join(["photo", *names]))
    files.write(f"{folder}/spec.yaml", "source: rows.csv\nfeatures: {photo: image}")
    return folder


def count_requests(emulator: services.Emulator, proxy, small: str, large: str) -> None:
    totals = []
    for folder in (small, large):
        seen, uploaded = len(emulator.requests()), proxy.counts()["uploaded"]
        prepare(folder, f"{folder}/data")
        totals.append(len(requests := emulator.requests()[seen:]))
    manifest = Manifest.read(f"{large}/data")
    shards = [path for split in manifest.splits.values() for path in split.files]

    def most_often(pattern: str) -> int:
        return max(sum(bool(re.match(pattern, line)) and path in line for line in requests) for path in shards)

    header("In a bucket", "Measured", "At most")
    check(f"requests at four times the source: {totals[1]:,} against {totals[0]:,}", totals[1] / totals[0], 4.5)
    check("uploads of a shard", most_often("POST /upload"), 1)
    check("copies of a shard", most_often("POST .*/rewriteTo/"), 1)
    written = sum(manifest.inventory.values())
    check("bytes uploaded, against the folder's", (proxy.counts()["uploaded"] - uploaded) / written, 1.01)

    for folder in (small, large):
        manifest = Manifest.read(f"{folder}/data")
        seen, downloaded = len(emulator.requests()), proxy.counts()["downloaded"]
        buffers = float(python("-c", LOAD, f"{folder}/data").output.split()[1])
        split, count = sum(map(manifest.inventory.get, manifest.splits["train"].files)), len(emulator.requests()) - seen
        share = (proxy.counts()["downloaded"] - downloaded) / split
        check(f"an epoch's downloads, in {count:,} requests, against its split of {split / 1e6:,.0f} MB", share, 1.2)
        check("GiB that the process grows by in that epoch", buffers, 1)


def time_with_delay(proxy, cases: dict[str, str], large: str) -> None:
    runs = {
        f"`prepare`, {title}": lambda delay, folder=folder: prepare(folder, f"{folder}/data-{delay}")
        for title, folder in cases.items()
    }
    runs["`load`, an epoch of clicks"] = lambda delay: float(python("-c", LOAD, f"{large}/data").output.split()[0])
    header("Seconds", "As it is", "With 30 ms added to each request", "Ratio", "At most")
    for title, run in runs.items():
        seconds = []
        for delay in (0, DELAY):
            proxy.delay(delay)
            seconds.append(run(delay))
        row(title, *(f"{taken:.1f}" for taken in seconds), f"{seconds[1] / seconds[0]:.2f}", 2)


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    with services.cloud_storage(WORK) as emulator, proxy_to(emulator.port) as proxy:
        os.environ["STORAGE_EMULATOR_HOST"], bucket = emulator.url, emulator.new_bucket()
        tiny, small, large = (put_clicks(rows, bucket) for rows in (1000, ROWS, 4 * ROWS))
        cases = {
            "clicks, 1,000 rows": tiny,
            f"clicks, {4 * ROWS:,} rows": large,
            "1,000 small files": put_small_files(f"{bucket}/small"),
            "2,000 images": put_images(f"{bucket}/images"),
        }
        os.environ["STORAGE_EMULATOR_HOST"] = proxy.url()
        count_requests(emulator, proxy, small, large)
        time_with_delay(proxy, cases, large)
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
