"""Real programs on loopback: Cloud Storage's emulator, moto's S3, and Prism with its workers.

`make test-cluster` installs them, and runs its tests in a network from which nothing can leave.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

PROGRAMS = Path(sys.prefix, "cluster", "bin")
WORKER_POOL = """
import logging, sys
from apache_beam.runners.worker import sdk_worker, worker_pool_main
logging.basicConfig(level=logging.INFO)
port = int(sys.argv[1])
# Prism keeps one table of a job's metrics, and fails where two workers number theirs alike.
sdk_worker.SHORT_ID_CACHE._last_short_id = port << 20
address, server = worker_pool_main.BeamFnExternalWorkerPoolServicer.start(port=port)
server.wait_for_termination()
"""


def require_loopback_alone():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "this machine's network can be reached; run `make test-cluster`"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return outcome


@contextlib.contextmanager
def running(line, **options):
    """Runs a program, and kills it and all that it has started on the way out."""
    with subprocess.Popen(list(map(str, line)), process_group=0, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def serving(line, port, log, **options):
    def is_listening():
        assert process.poll() is None, Path(log).read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    require_loopback_alone()
    with open(log, "w") as output, running(line, stdout=output, stderr=output, **options) as process:
        until(is_listening)
        yield


class Emulator:
    def __init__(self, port, log):
        self.port, self.url, self._log = port, f"http://127.0.0.1:{port}", log

    def _post(self, path, data):
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        urllib.request.urlopen(request).close()

    def new_bucket(self):
        name = f"bucket-{os.urandom(4).hex()}"
        self._post("/storage/v1/b", json.dumps({"name": name}).encode())
        return f"gs://{name}"

    def put_encoded(self, uri, zipped):
        """Stores gzip as `gcloud storage cp --gzip-local` does."""
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        self._post(f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}&contentEncoding=gzip", zipped)

    def requests(self):
        """Returns each request so far, as its method and path."""
        return [urllib.parse.unquote(line) for line in re.findall(r'"([A-Z]+ \S+) HTTP', self._log.read_text())]


@contextlib.contextmanager
def cloud_storage(folder):
    port = free_port()
    line = [PROGRAMS / "fake-gcs-server", "-backend=memory", "-scheme=http", "-host=127.0.0.1", f"-port={port}"]
    line += [f"-external-url=http://127.0.0.1:{port}", f"-public-host=127.0.0.1:{port}"]
    with serving(line, port, folder / "emulator.log"):
        yield Emulator(port, folder / "emulator.log")


@contextlib.contextmanager
def s3(folder):
    """Gives the environment in which s3://bucket is moto's."""
    port = free_port()
    with serving([PROGRAMS / "moto_server", "-H", "127.0.0.1", "-p", port], port, folder / "moto.log"):
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")).close()
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextlib.contextmanager
def prism(folder, private):
    """Gives the job's port and those of two worker pools. Each pool sees an empty folder of its own at `private`."""
    job_port, pool_ports = free_port(), [free_port(), free_port()]
    line = [PROGRAMS / "prism", "--job_port", job_port, "--serve_http=false"]
    environment = os.environ | {"TMPDIR": str(private), "PYTHONPATH": os.pathsep.join(sys.path)}
    with contextlib.ExitStack() as stack:
        stack.enter_context(serving(line, job_port, folder / "prism.log"))
        for port in pool_ports:
            line = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs private "$TMPDIR" && cd "$TMPDIR" && "$@"', "sh"]
            line += [sys.executable, "-u", "-c", WORKER_POOL, port]
            stack.enter_context(serving(line, port, folder / f"pool-{port}.log", env=environment))
        yield job_port, pool_ports
