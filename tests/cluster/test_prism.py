"""`prepare` and `predict` on a real runner, from a bucket to a bucket, against the local run's results."""

import concurrent.futures
import functools
import inspect
import io
import itertools
import tempfile

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
import services
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner
from helpers import fails, invoke, tensors, write
from proxy import FAULTS
from sample_data import png, tickets
from tiny_encoders import reviews, save_text_encoder

import recordmill
from recordmill_core import files
from recordmill_core.folder.manifest import Manifest

SPEC = """
source: rows/*.csv
steps: [code.py:double]
transform: code.py:more
keep: [ticket]
features:
  message: {kind: text, ngrams: 1}
  plan: category
  amount: number
  twice: number
  photo: {kind: image, size: 4, folder: photos}
labels: {topic: category}
"""
CODE = """
def double(frame):
    return frame.assign(twice=2 * frame.amount)

def more(inputs):
    import tensorflow_transform as tft
    return {"rank": tft.compute_and_apply_vocabulary(inputs["plan"], vocab_filename="ranks")}
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A folder with the inputs, and with what the local runner makes of them."""
    folder = tmp_path_factory.mktemp("local")
    write(folder / "in", {"spec.yaml": SPEC, "code.py": CODE})
    write(folder / "in", {f"photos/{number}.png": png((8 * number, 0, 0)) for number in range(30)})
    for seed, rows in enumerate([42_000, 300, 300]):  # The first is large enough to be cut.
        photos = [f"{row % 30}.png" if row % (rows // 30) == 0 else None for row in range(rows)]
        write(folder / "in", {f"rows/{seed}.csv": tickets(rows, seed).assign(photo=photos).to_csv(index=False)})
    assert (folder / "in/rows/0.csv").stat().st_size > 2 << 20
    recordmill.prepare(folder / "in/spec.yaml", folder / "data", materialize=True)
    recordmill.train(folder / "data", folder / "in/model", max_steps=20)
    return folder


@pytest.fixture
def on_prism(proxy, tmp_path, monkeypatch):
    """Gives Beam's flags. The steps take turns between two pools, which share only the store and the temp location."""
    (private := tmp_path / "private").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(private))
    submit = PortableRunner.run_portable_pipeline

    def on_two_pools(runner, pipeline, options):
        parts = pipeline.components
        (first,) = parts.environments
        parts.environments["second"].CopyFrom(parts.environments[first])
        payload = beam_runner_api_pb2.ExternalPayload(endpoint={"url": f"localhost:{pool_ports[1]}"})
        parts.environments["second"].payload = payload.SerializeToString()
        steps = sorted(name for name, step in parts.transforms.items() if step.spec.urn == "beam:transform:pardo:v1")
        for name, environment in zip(steps, itertools.cycle([first, "second"])):
            parts.transforms[name].environment_id = environment
        return submit(runner, pipeline, options)

    monkeypatch.setattr(PortableRunner, "run_portable_pipeline", on_two_pools)
    with services.prism(tmp_path, private) as (job_port, pool_ports):
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{job_port}",
            "--environment_type=EXTERNAL",
            f"--environment_config=localhost:{pool_ports[0]}",
            f"--temp_location={tmp_path}/shared",
        ]
        assert all("Control channel established" in (tmp_path / f"pool-{port}.log").read_text() for port in pool_ports)


def repeated(step):
    """Returns a step that runs twice at once, and then once more, as a runner with backups and retries may run it."""

    def attempt(*arguments):
        output = step(*arguments)
        return list(output) if inspect.isgenerator(output) else output

    def run(*arguments):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            for twin in [pool.submit(attempt, *arguments) for _ in range(2)]:
                twin.result()
        return attempt(*arguments)

    run.__name__ = step.__name__
    return run


def repeat_steps(monkeypatch):
    names = []

    def patched(transform, step, *arguments, **options):
        if getattr(step, "__module__", "").startswith("beam_pipeline"):
            names.append(step.__name__)
            step = repeated(step)
        return transform(step, *arguments, **options)

    for name in ("Map", "FlatMap"):
        monkeypatch.setattr(beam, name, functools.partial(patched, getattr(beam, name)))
    return names


def assert_same_data(folder, local):
    found, wanted = Manifest.read(folder), Manifest.read(str(local))
    assert (found.rows, found.targets, found.vocabularies) == (wanted.rows, wanted.targets, wanted.vocabularies)
    for path in [*found.vocabularies.values(), "transform_fn/assets/ranks"]:
        assert files.read(f"{folder}/{path}") == (local / path).read_bytes()
    for name, split in wanted.splits.items():
        assert found.splits[name].files == split.files  # Their names hold a digest of their rows.
        np.testing.assert_equal(tensors(folder, name), tensors(local, name))
    assert files.walk(folder).keys() == {*found.inventory, Manifest.FILE}


@pytest.mark.parametrize("trouble", ["none", "faults", "repeats"])
def test_a_cluster_gives_the_local_results(trouble, local, bucket, proxy, on_prism, tmp_path, monkeypatch):
    files.copy_tree(str(local / "in"), bucket)
    steps = repeat_steps(monkeypatch) if trouble == "repeats" else []
    if trouble == "faults":
        proxy.fail(one_in=20)
    invoke("prepare", f"{bucket}/spec.yaml", "--out", f"{bucket}/data", "--materialize", *on_prism)
    outs = {"none": ["all.parquet"], "faults": ["shards/"], "repeats": ["all.parquet", "shards/"]}[trouble]
    for out in outs:
        invoke("predict", f"{bucket}/model", f"{bucket}/rows", "--out", f"{bucket}/{out}", *on_prism)
    proxy.behave()

    assert_same_data(f"{bucket}/data", local / "data")
    wanted = recordmill.predict(local / "in/model", local / "in/rows")
    for out in outs:
        paths = [path for path in files.walk(bucket) if path.startswith(out) and path.endswith(".parquet")]
        found = pd.concat([pd.read_parquet(io.BytesIO(files.read(f"{bucket}/{path}"))) for path in paths])
        assert (found.ticket.tolist(), found.topic.tolist()) == (wanted.ticket.tolist(), wanted.topic.tolist())
        np.testing.assert_allclose(found.topic_score, wanted.topic_score, atol=1e-6)
    assert not [path for path in files.walk(bucket) if ".recordmill" in path]
    assert not list((tmp_path / "shared").iterdir())
    assert all(map(proxy.counts().get, FAULTS)) == (trouble == "faults")
    assert trouble != "repeats" or {"_write", "_fit", "assemble", "materialize", "_gather", "_publish"} < set(steps)


def test_evaluate_and_check_give_the_local_results(local, bucket, on_prism, monkeypatch):
    files.copy_tree(str(local / "in"), bucket)
    repeat_steps(monkeypatch)
    found = recordmill.evaluate(f"{bucket}/model", f"{bucket}/rows", "plan", out=f"{bucket}/out", beam_args=on_prism)
    wanted = recordmill.evaluate(local / "in/model", local / "in/rows", "plan")
    for part in ("metrics", "intervals"):
        assert found[part]["topic"]["accuracy"] == wanted[part]["topic"]["accuracy"]
    assert (found["importance"], found["slices"]["plan"].keys()) == (
        wanted["importance"],
        wanted["slices"]["plan"].keys(),
    )
    files.write(f"{bucket}/new.csv", tickets(500).assign(photo=None, amount=0).to_csv(index=False))
    findings = recordmill.check(f"{bucket}/model", f"{bucket}/new.csv", beam_args=on_prism)
    assert {finding["column"] for finding in findings} == {"amount", "twice"}


def test_a_workers_error_reaches_the_launcher(bucket, on_prism):
    files.write(f"{bucket}/a.csv", "x\n" + "1\n" * 600_000 + '"never closed\n')
    with fails("a.csv, line 600002: a quote opens") as raised:
        recordmill.prepare({"features": {"x": "number"}}, f"{bucket}/out", f"{bucket}/a.csv", beam_args=on_prism)
    assert "Traceback" not in str(raised.value) and list(files.walk(bucket)) == ["a.csv"]


def test_a_stratified_extension_gives_the_local_results(bucket, on_prism, tmp_path):
    spec = {
        "split": {"stratify": "topic", "seed": 3},
        "features": {"ticket": "category"},
        "labels": {"topic": "category"},
    }
    recordmill.prepare(spec, tmp_path / "old", data=tickets(100))
    files.copy_tree(str(tmp_path / "old"), f"{bucket}/old")
    for part in range(3):
        files.write(f"{bucket}/rows/{part}.csv", tickets(100, seed=1 + part).to_csv(index=False))
    local, remote = (
        recordmill.prepare(spec, out, data=f"{bucket}/rows", extend_transform=f"{bucket}/old", beam_args=flags)
        for out, flags in ((tmp_path / "new", []), (f"{bucket}/new", on_prism))
    )
    assert (remote.splits, remote.graph) == (local.splits, local.graph) and len(remote.ancestors) == 1


def test_workers_encode_with_the_buckets_copy_of_an_encoder(bucket, on_prism, tmp_path):
    embedder, rows = save_text_encoder(tmp_path / "bert"), reviews(40).drop(columns="photo").dropna()
    files.copy_tree(str(tmp_path / "bert"), f"{bucket}/bert")
    files.write(f"{bucket}/rows.csv", rows.to_csv(index=False))
    features = {"text": {"kind": "text", "encoder": f"{bucket}/bert"}}
    spec = {"split": {"train": 1}, "features": features, "labels": {"liked": "boolean"}}
    recordmill.prepare(spec, f"{bucket}/data", f"{bucket}/rows.csv", beam_args=on_prism)
    files.delete_tree(f"{bucket}/bert")
    expected = embedder(embedder.preprocessor(list(rows.text)))
    np.testing.assert_allclose(tensors(f"{bucket}/data")["text_encoded"], expected, atol=1e-5)
    recordmill.train(f"{bucket}/data", f"{bucket}/model", max_steps=1)
    invoke("predict", f"{bucket}/model", f"{bucket}/rows.csv", "--out", f"{bucket}/scores.csv", *on_prism)
    assert pd.read_csv(io.BytesIO(files.read(f"{bucket}/scores.csv"))).liked_score.count() == len(rows)
