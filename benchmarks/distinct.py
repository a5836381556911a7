"""Prepares a column of 20 million distinct tokens, and reports the most of them that any step held at once."""

import numpy as np
import pyarrow as pa
from make_data import hex_tokens, write_csv
from timing import WORK, fresh, header, python, row

TOKENS = 20_000_000
WATCHED = """
import collections, sys, recordmill
from beam_pipeline.analysis import counting
most = collections.Counter()
def watch(holder, name, size):
    function = getattr(holder, name)
    def call(*arguments):
        most[name] = max(most[name], size(*arguments))
        return function(*arguments)
    setattr(holder, name, call)
watch(counting.TokenCounting, "dealt", lambda _, counts, name: sum(len(tokens) for tokens, _ in counts.values()))
watch(counting, "_summed", lambda batches: sum(map(len, batches)))
watch(counting, "merged", lambda one, other, _: len(one.tokens) + len(other.tokens))
spec = {"source": sys.argv[1], "features": {"token": "category"}, "split": {"train": 1}}
manifest = recordmill.prepare(spec, sys.argv[2])
assert "of 20,000,000 distinct" in manifest.notes[-1], manifest.notes
print(*most.values())
"""

if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    ranks = iter(np.arange(TOKENS).reshape(-1, 100_000))
    write_csv(WORK / "distinct.csv", lambda rng, rows: pa.table({"token": hex_tokens(next(ranks))}), None, TOKENS)
    timed = python("-c", WATCHED, WORK / "distinct.csv", fresh())
    header("Most tokens in a task", "In a bucket", "In the merge", "Time", "Peak memory")
    row(*(f"{int(count):,}" for count in timed.output.split()), f"{timed.seconds:.0f} s", f"{timed.gibibytes:.1f} GiB")
