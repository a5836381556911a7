"""Clicks in ten parts: extending a graph against a plain `prepare`, and a warm start against training on all ten.

python benchmarks/growing.py [ROWS_IN_A_PART]
"""

import sys

from timing import WORK, fresh, header, python, row

PARTS, ROWS = 10, int(sys.argv[1]) if sys.argv[1:] else 200_000
LOSS = """
import sys, recordmill
print(recordmill.evaluate(sys.argv[1], recordmill.read(sys.argv[2], "eval"))["metrics"]["label"]["loss"])
"""


def command(*arguments):
    return python("-m", "recordmill", *arguments).seconds


def spec_of(part):
    if not (spec := WORK / f"clicks-{ROWS}-part-{part}" / "spec.yaml").exists():
        python("make_data.py", "clicks", ROWS, spec.parent, 100 + part)
    return spec


folders, extending = [fresh(f"part-{part}") for part in range(PARTS)], 0
for part, folder in enumerate(folders):
    extending = command(
        "prepare", spec_of(part), "--out", folder, *(["--extend-transform", folders[part - 1]] if part else [])
    )
plain = command("prepare", spec_of(PARTS - 1), "--out", fresh())
header("prepare, the tenth part", "seconds", "against plain")
row("plain", f"{plain:.1f}", "")
row("--extend-transform", f"{extending:.1f}", f"{extending / plain:.2f}")

command("train", *folders[:-1], "--out", earlier := fresh("model-of-nine"))
cold = command("train", *folders, "--out", cold_model := fresh("cold-model"))
warm = command("train", folders[-1], "--warm-start", earlier, "--out", warm_model := fresh("warm-model"))
losses = {model: float(python("-c", LOSS, model, folders[-1]).output) for model in (earlier, cold_model, warm_model)}
header("model", "seconds", "loss on the tenth part's eval rows")
row("nine parts", "", f"{losses[earlier]:.4f}")
row("ten parts, from nothing", f"{cold:.1f}", f"{losses[cold_model]:.4f}")
row("the tenth, from the model of nine", f"{warm:.1f} ({warm / cold:.2f})", f"{losses[warm_model]:.4f}")
