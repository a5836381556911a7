"""The paths to Google's services, against their own clients and a stand-in on localhost."""

import http.server
import json
import runpy
import socket
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
import yaml
from helpers import ROOT, fails, invoke, manifest_of, tensors, write
from sample_data import tickets

import recordmill

TEMPLATES = ROOT / "templates"
CLOUD = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]


@pytest.fixture
def service():
    """Accepts jobs as Dataflow's REST API does. Gives the port, and the jobs that it was sent."""
    jobs = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "job-1", "clientRequestId": jobs[-1]["clientRequestId"]}).encode())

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
    ],
)
def test_cloud_flags_are_checked_before_anything_is_reached(out, flags, words, monkeypatch):
    monkeypatch.setattr("recordmill_core.files._file_system", None)
    with fails(*words):
        recordmill.prepare({"source": "a.csv", "features": {"x": "number"}}, out, beam_args=flags)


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


@pytest.mark.slow
def test_a_portable_runner_with_worker_processes_gives_the_local_result(tmp_path):
    """Beam's own job server, on loopback, takes the job through the API that Flink and Spark use."""
    for seed in range(4):
        tickets(20_000, seed).to_csv(tmp_path / f"{seed}.csv", index=False)
    features = {"message": {"kind": "text", "ngrams": 1}, "ticket": "category", "amount": "number"}
    spec = {"source": tmp_path / "*.csv", "features": features, "labels": {"topic": "category"}}
    recordmill.prepare(spec, tmp_path / "local")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, "-c", JOB_SERVER, str(port)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as server:
        server.stdout.readline()
        worker = f"--environment_config={sys.executable} -m apache_beam.runners.worker.sdk_worker_main"
        flags = [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=beam:env:harness_subprocess_python:v1",
        ]
        recordmill.prepare(spec, tmp_path / "portable", beam_args=[*flags, worker, "--sdk_location=container"])
    local, portable = (manifest_of(tmp_path / name) for name in ("local", "portable"))
    assert (local["rows"], local["splits"]) == (portable["rows"], portable["splits"])
    assert len(local["splits"]["train"]["files"]) > 1
    np.testing.assert_equal(*(tensors(tmp_path / name, "test") for name in ("local", "portable")))


JOB_SERVER = """
import os, sys
from unittest import mock
from apache_beam.runners.portability.local_job_service import LocalJobServicer
from grpc._server import _Server

bind = _Server.add_insecure_port  # Beam's servers would listen on every interface.
with mock.patch.object(_Server, "add_insecure_port", lambda self, at: bind(self, at.replace("[::]", "localhost"))):
    print(LocalJobServicer().start_grpc_server(int(sys.argv[1])), flush=True)
    sys.stdin.read()
os.killpg(0, 9)  # With its workers.
"""
