"""recordmill beside its peers, whole process against whole process: python peers.py [prepare] [load] [growth]."""

import sys

from timing import WORK, Timed, fresh, header, prepare, python, row, workload

LOAD = """
import sys, time, recordmill, tensorflow as tf
batches = recordmill.load(sys.argv[1], "train", batch_size=256, shuffle=True)
start = time.perf_counter()
rows = batches.reduce(0, lambda count, batch: count + tf.shape(batch[1]["label"])[0])
print(round(int(rows) / (time.perf_counter() - start)))
"""


def shown(timed: Timed) -> str:
    return f"{timed.seconds:.1f} s, {timed.gibibytes:.1f} GiB"


def compare_prepare() -> None:
    header("`prepare`", "recordmill", "Peer", "Its figures", "Ratio", "Target")
    cases = [("clicks", 1000, 1, 3), ("clicks", 1_000_000, 2, 4), ("clicks", 5_000_000, 2, 10)]
    for name, rows, workers, target in [*cases, ("reviews", 2_000_000, 2, 3), ("embeddings", 1_000_000, 2, 2)]:
        folder = workload(name, rows)
        ours = prepare(folder)
        peers = [("tuned tf.Transform", python("peer_transform.py", name, folder, fresh(), "tuned", workers), target)]
        if name == "clicks":
            peers.append(("Arrow script", python("peer_script.py", folder, fresh()), 2 if rows == 5_000_000 else ""))
        for peer, theirs, wanted in peers:
            row(
                f"{name}, {rows:,} rows",
                shown(ours),
                peer,
                shown(theirs),
                f"{theirs.seconds / ours.seconds:.1f}",
                wanted,
            )


def compare_load() -> None:
    header("`load`, clicks, shuffled, batch 256", "Rows a second", "Stock tf.data", "Ratio", "Target")
    folder = workload("clicks", 1_000_000)
    if not (WORK / "peer" / "transform_fn").exists():
        python("peer_transform.py", "clicks", folder, fresh("peer"), "tuned", 2)
    for title, flags, target in (("graph applied", [], 2), ("after `--materialize`", ["--materialize"], 5)):
        prepare(folder, *flags)
        ours, theirs = int(python("-c", LOAD, WORK / "out").output), int(python("peer_input.py", WORK / "peer").output)
        row(title, f"{ours:,}", f"{theirs:,}", f"{ours / theirs:.1f}", target)


def growth() -> None:
    """Ten times the rows with the same distinct values is the same file, ten times over."""
    header("Growth", "recordmill", "Against", "Its figures", "Ratios of time and memory", "At most")
    once, tenfold = workload("clicks", 1_000_000), WORK / "tenfold"
    if not (tenfold / "spec.yaml").exists():
        tenfold.mkdir(exist_ok=True)
        head, _, body = (once / "data.csv").read_bytes().partition(b"\n")
        with (tenfold / "data.csv").open("wb") as file:
            file.writelines([head + b"\n", *[body] * 10])
        (tenfold / "spec.yaml").write_text((once / "spec.yaml").read_text())
        del body
    cases = [
        ("clicks, 10,000,000 rows", tenfold, "1,000,000 rows", once, "10, 1.3"),
        ("1,000 columns, 40,000 rows", workload("wide", 40_000), "as many cells of clicks", once, "3"),
        (
            "1,000 columns, 200,000 rows",
            workload("wide", 200_000),
            "as many cells of clicks",
            workload("clicks", 5_000_000),
            "3",
        ),
    ]
    for title, folder, against, base, limit in cases:
        ours, theirs = prepare(folder), prepare(base)
        ratios = f"{ours.seconds / theirs.seconds:.1f}, {ours.gibibytes / theirs.gibibytes:.2f}"
        row(title, shown(ours), against, shown(theirs), ratios, limit)


if __name__ == "__main__":
    parts = {"prepare": compare_prepare, "load": compare_load, "growth": growth}
    for part in sys.argv[1:] or parts:
        parts[part]()
    fresh()
