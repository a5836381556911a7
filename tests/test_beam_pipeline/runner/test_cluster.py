"""The paths to Google's services, against their own clients and a stand-in on localhost."""

import http.server
import json
import runpy
import signal
import subprocess
import sys
import threading
import zipfile
from unittest import mock

import numpy as np
import pytest
import yaml
from helpers import ROOT, fails, invoke, write

import recordmill
from beam_pipeline.runner.flags import Flags

TEMPLATES = ROOT / "templates"
CLOUD = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]


@pytest.fixture
def states():
    """Is called with None for each request about a job, or with its update. Gives an HTTP status and a state."""
    return mock.Mock()


@pytest.fixture
def service(states):
    """Accepts jobs as Dataflow's REST API does. Gives the port, and the jobs that it was sent."""
    jobs = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer(200, {"id": "job-1", "clientRequestId": jobs[-1]["clientRequestId"]})

        def do_PUT(self):
            self.do_GET(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def do_GET(self, update=None):
            status, state = states(update)
            self.answer(status, {"id": "job-1", "currentState": f"JOB_STATE_{state}"})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, jobs
        server.shutdown()


def stand_in(folder, port):
    (folder / "staging").mkdir()
    places = [f"--{name}_location={folder}/staging" for name in ("temp", "staging")]
    return [*CLOUD[:3], *places, f"--dataflow_endpoint=http://localhost:{port}", "--no_auth"]


def table_of(folder, columns):
    features = {f"c{n}": "number" if n % 3 else "category" for n in range(columns)}
    rows = ",".join(features) + "\n" + (",".join("1" * columns) + "\n") * (2_000_000 // columns)
    write(folder, {"a.csv": rows, "spec.yaml": json.dumps({"source": "a.csv", "features": features})})
    return folder / "spec.yaml"


def test_dataflow_gets_the_project_and_a_graph_that_does_not_grow(service, tmp_path):
    from apache_beam.portability.api import beam_runner_api_pb2

    (port, jobs), shuffles = service, []
    for columns in (10, 1000):
        folder = tmp_path / str(columns)
        assert "once it holds manifest.json" in invoke(
            "prepare", table_of(folder, columns), "--out", folder / "out", *stand_in(folder, port)
        )
        graph = (folder / "staging").rglob("pipeline.pb").__next__().read_bytes()
        steps = beam_runner_api_pb2.Pipeline.FromString(graph).components.transforms.values()
        shuffles.append(sum(step.spec.urn == "beam:transform:group_by_key:v1" for step in steps))
        assert len(graph) + len(json.dumps(jobs[-1])) < 10_000_000
        assert not list((folder / "out").rglob("*.tfrecord"))
    assert (len(jobs), shuffles[0]) == (2, shuffles[1]) and shuffles[0] > 0
    with zipfile.ZipFile(next((folder / "staging").rglob("recordmill-*.whl"))) as wheel:
        assert {"recordmill_core/files.py", "beam_pipeline/prepare/report.html"} < set(wheel.namelist())
        (record,) = (name for name in wheel.namelist() if name.endswith(".dist-info/RECORD"))
        assert [line.partition(",")[0] for line in wheel.read(record).decode().splitlines()] == wheel.namelist()
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    assert f"Requires-Dist: numpy=={np.__version__}\n" in metadata


def test_predict_is_submitted_too(service, model, table, tmp_path):
    table.to_parquet(tmp_path / "a.parquet")
    invoke("predict", model, tmp_path / "a.parquet", "--out", f"{tmp_path}/out/", *stand_in(tmp_path, service[0]))
    from apache_beam.portability.api import beam_runner_api_pb2

    (job,) = service[1]
    graph = beam_runner_api_pb2.Pipeline.FromString(next((tmp_path / "staging").rglob("pipeline.pb")).read_bytes())
    steps = {step.unique_name.split("/")[-1] for step in graph.components.transforms.values()}
    assert "pipeline.pb" in json.dumps(job) and {"Score", "Publish"} < steps
    assert list((tmp_path / "staging").rglob("recordmill-*.whl"))
    assert not list((tmp_path / "out").rglob("part-*")), "the rows are for the cluster to score"


def wait_for_job(service, tmp_path):
    write(tmp_path, {"a.csv": "x\n1\n", "spec.yaml": "source: a.csv\nfeatures: {x: number}"})
    invoke("prepare", tmp_path / "spec.yaml", "--out", tmp_path / "out", "--wait", *stand_in(tmp_path, service[0]))


def test_waiting_outlasts_refused_requests_and_keeps_the_jobs_files(service, states, tmp_path):
    answers, claims = [(200, "RUNNING"), (429, ""), (403, ""), (200, "RUNNING")], []

    def answer(update):
        claims.append(len(list(tmp_path.glob("out/*/claim"))))
        return answers.pop(0) if answers else (200, "FAILED")

    states.side_effect = answer
    with fails("the Dataflow job job-1 ended as FAILED"):
        wait_for_job(service, tmp_path)
    assert claims == [1] * 5 and not (tmp_path / "out").exists()


@pytest.mark.parametrize("can_cancel", [True, False])
def test_ctrl_c_cancels_the_job_or_leaves_it_whole(service, states, tmp_path, monkeypatch, can_cancel):
    def answer(update):
        if states.call_count == 1:
            signal.raise_signal(signal.SIGINT)
        return (403, "") if update and not can_cancel else (200, "RUNNING")

    states.side_effect = answer
    monkeypatch.setattr("beam_pipeline.runner.waiting._CANCELLING_SECONDS", 0)
    with pytest.raises(AssertionError, match="Aborted") if can_cancel else fails("could not cancel", "left to go on"):
        wait_for_job(service, tmp_path)
    assert any(call.args[0] for call in states.call_args_list), "no request to cancel was sent"
    assert bool(list(tmp_path.glob("out/*/claim"))) != can_cancel


def test_the_launcher_writes_a_job_file_and_exits(service, tmp_path):
    parameters = [
        f"--spec={table_of(tmp_path, 10)}",
        f"--out={tmp_path}/out",
        "--sdk_container_image=image",
        "--overwrite=true",
    ]
    flags = [*stand_in(tmp_path, service[0]), f"--template_location={tmp_path}/job.json"]
    subprocess.run([sys.executable, TEMPLATES / "dataflow" / "launch.py", *parameters, *flags], check=True, timeout=200)
    assert '"image"' in (tmp_path / "job.json").read_text()
    assert (service[1], list((tmp_path / "out").rglob("*.tfrecord"))) == ([], [])


@pytest.mark.parametrize(
    ("out", "flags", "words"),
    [
        ("gs://b/o", CLOUD[:2], ["--region", "--temp_location"]),
        ("out", CLOUD, ["--out", "is local"]),
        ("gs://b/o", CLOUD, ["source", "is local"]),
        ("gs://b/o", [*CLOUD, "--staging_location", "/tmp"], ["--staging_location", "is local"]),
        ("out", ["--runner=DaskRunner"], ["DaskRunner cannot run"]),
        ("out", ["--runner=FlinkRunner", "--flink_master=flink:8081"], ["--out", "is local", "file://"]),
        ("gs://b/o", ["--runner=PortableRunner", "--job_endpoint=localhost:8099"], ["source", "is local"]),
        ("out", ["--runner=PortableRunner", "--environment_type=EXTERNAL", "--environment_config=pool:1"], ["--out"]),
    ],
)
def test_cloud_flags_are_checked_before_anything_is_reached(out, flags, words, monkeypatch):
    monkeypatch.setattr("recordmill_core.stores._connect", None)
    with fails(*words):
        recordmill.prepare({"source": "a.csv", "features": {"x": "number"}}, out, beam_args=flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--runner=PortableRunner", "--job_endpoint=server:8099", "--environment_type=LOOPBACK"],
        ["--runner=PortableRunner", "--environment_type=EXTERNAL", "--environment_config=localhost:1"],
        ["--runner=SparkRunner", "--spark_master_url=spark://master:7077", "--temp_location=file:///mnt/temp"],
    ],
)
def test_local_paths_pass_where_the_workers_share_the_disk(flags):
    assert Flags(flags).check_paths({"--out": ["/mnt/out"]}) is None


@pytest.mark.parametrize(("place", "emulator"), [("s3://b/temp", ""), ("gs://b/temp", "localhost:1")])
def test_tensorflow_is_not_sent_to_a_store_that_it_cannot_reach(place, emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator)
    flags = ["--runner=PortableRunner", "--environment_type=LOOPBACK", f"--temp_location={place}"]
    with fails("tf.Transform cannot keep its files", "--temp_location"):
        recordmill.prepare({"features": {"x": "number"}}, tmp_path, [{"x": 1}], beam_args=flags)


def test_a_misspelled_flag_is_refused(tmp_path):
    with fails("no flag --overwirte", "--overwrite?"):
        invoke("prepare", table_of(tmp_path, 1000), "--out", tmp_path / "out", "--overwirte")


def test_the_templates_metadata_matches_the_launcher():
    from google.cloud.dataflow_v1beta3 import TemplateMetadata

    metadata = TemplateMetadata.from_json((TEMPLATES / "dataflow" / "metadata.json").read_text())
    options = runpy.run_path(str(TEMPLATES / "dataflow" / "launch.py"))["launch"].params[:-1]
    assert {f"--{parameter.name}": not parameter.is_optional for parameter in metadata.parameters} == {
        option.opts[0]: option.required for option in options
    }
    beam = next(line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("apache-beam=="))
    assert f"_sdk:{beam.partition('==')[2]}\n" in (TEMPLATES / "dataflow" / "Dockerfile").read_text()


@pytest.mark.parametrize("name", ["one_gpu", "workers", "tpu"])
def test_vertex_configs_parse_and_so_do_their_arguments(name, monkeypatch):
    from google.cloud.aiplatform_v1.types import CustomJobSpec

    from trainer.task import train

    job = CustomJobSpec.from_json(json.dumps(yaml.safe_load((TEMPLATES / "vertex" / f"{name}.yaml").read_text())))
    monkeypatch.setenv("AIP_MODEL_DIR", f"{job.base_output_directory.output_uri_prefix}/model")
    for pool in job.worker_pool_specs:
        given = train.make_context("train", list(pool.container_spec.args)).params
        assert (given["folders"], given["out"]) == (("gs://BUCKET/data",), "gs://BUCKET/run/model")
