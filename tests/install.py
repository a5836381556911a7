"""Installs recordmill from a wheel, from a git URL and by each Dockerfile's steps, and runs it outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*line, **options):
    print("+", *line, flush=True)
    subprocess.run(list(map(str, line)), check=True, **options)


def install(folder, *arguments, **options):
    """Does what `pip install` would in a clean environment, and returns its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--python",
        python,
        *arguments,
        **options,
    )
    return python


def git_url(folder):
    """Commits the working tree to a repository of its own, so that what is installed is what is there now."""
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "work", "tests", "__pycache__", "*.egg-info"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "The working tree"]):
        run("git", "-C", folder, *command)
    return f"git+{folder.as_uri()}"


def build_image(name, folder, target=None, swapped=None):
    """Follows a Dockerfile's own COPY and RUN lines. Returns its Python, its working folder and its text."""
    text, home = (ROOT / "templates" / name / "Dockerfile").read_text(), folder / "home"
    if target:
        text = "".join(stage for stage in text.split("\nFROM ") if re.match(rf".* AS (base|{target})\n", stage))
    for instruction, rest in re.findall(r"^(COPY|RUN) (?!--from)(.*)", text, re.MULTILINE):
        words = [(swapped or {}).get(word, word) for word in shlex.split(rest)]
        if instruction == "RUN":
            assert words[:3] == ["pip", "install", "--no-cache-dir"], words
            python = install(folder / "venv", *words[3:], cwd=home)
            continue
        for source in words[:-1]:
            target = home / words[-1] / (Path(source).name if words[-1].endswith("/") else "")
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, target)
    return python, home, text


with tempfile.TemporaryDirectory() as temporary:
    os.chdir(temporary)
    here = Path(temporary)
    run(sys.executable, ROOT / "examples" / "sample_data.py", here)
    run(sys.executable, "-m", "build", "--outdir", here, ROOT, stdout=subprocess.DEVNULL)
    for name, source in (("wheel", next(here.glob("*.whl"))), ("git", git_url(here / "repository"))):
        python = install(here / f"{name}-venv", source)
        run(python.with_name("recordmill"), "run", "spec.yaml", "--out", name)

    python, home, text = build_image("dataflow", here / "dataflow")
    launcher = home / re.search(r"PY_FILE=/opt/recordmill/(.*)", text)[1]
    offline = [
        "--runner=DataflowRunner",
        "--project=p",
        "--region=r",
        "--dataflow_endpoint=http://localhost:9",
        "--no_auth",
    ]
    places = [f"--temp_location={here}", f"--staging_location={here}", f"--template_location={here}/job.json"]
    run(python, launcher, "--spec=spec.yaml", "--out=flex", "--sdk_container_image=image", *offline, *places)
    assert json.loads((here / "job.json").read_text())["name"]

    # The TPU build of TensorFlow would look for a TPU's metadata, so its plain twin stands in for it and for libtpu.
    twins = dict.fromkeys(["tensorflow-tpu==2.20.0", "libtpu==0.0.14"], "tensorflow-cpu==2.20.0")
    for target in ("cpu", "tpu"):
        python, home, text = build_image("vertex", here / target, target, twins)
        entry = json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1])
        run(
            python,
            *entry[1:],
            here / "wheel" / "data",
            "--device=auto",
            cwd=home,
            env=os.environ | {"AIP_MODEL_DIR": f"{here}/{target}/model"},
        )
    print("Every way to install works.")
