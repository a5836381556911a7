"""Builds a pipeline for the runner that the flags name, and runs it."""

import concurrent.futures
import contextlib
import io
import logging
import subprocess
import tempfile
import threading
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TypeOptions,
)
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from grpc._server import _Server

from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.wheel import build_wheel
from recordmill_core import progress
from recordmill_core.errors import Error, nearest
from recordmill_core.process import PROCESS_LOCK

_POLL_SECONDS = 0.2

# Beam warns that workers in one process gain nothing. These do: Arrow and NumPy release the GIL.
logging.getLogger(fn_runner.__name__).addFilter(lambda record: "direct_num_workers is not" not in str(record.msg))


# It also logs the traceback of a user's error, which the launcher will raise as a few lines.
logging.getLogger("apache_beam.runners.common").addFilter(lambda record: not isinstance(record.msg, Error))


def _options(flags: Flags) -> PipelineOptions:
    try:
        with PROCESS_LOCK, contextlib.redirect_stderr(io.StringIO()) as complaint:
            options = PipelineOptions(flags.given)
            known = options.get_all_options()
    except SystemExit:
        raise Error(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    if flags.is_local or flags.is_dataflow:  # Other runners bring options of their own.
        for name in options.get_all_options(retain_unknown_options=True).keys() - known.keys():
            near = nearest(name, [*known, "overwrite", "limit", "materialize", "compression", "verbose"])
            raise Error(f"there is no flag --{name}." + (f" Did you mean --{near}?" if near else ""))
    options.view_as(TypeOptions).pipeline_type_check = False
    options.view_as(SetupOptions).save_main_session = False
    return options


def new_pipeline(flags: Flags) -> beam.Pipeline:
    options = _options(flags)
    if not flags.is_local:
        try:
            return beam.Pipeline(options=options)
        except ValueError as error:
            raise Error(str(error)) from None
    # The DirectRunner would first download Prism. This is its own batch engine, the same online and offline.
    options.view_as(DirectOptions).direct_num_workers = flags.workers
    provision = beam_provision_api_pb2.ProvisionInfo(
        pipeline_options=JobServiceHandle.encode_pipeline_options(options.get_all_options())
    )
    return beam.Pipeline(fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision)), options)


def run(pipeline: beam.Pipeline, flags: Flags, wait: bool) -> bool:
    """Tells whether the job has finished. Only one for Dataflow may not have."""
    if flags.is_local:
        _run_here(pipeline)
        return True
    options = pipeline.options
    with tempfile.TemporaryDirectory() as folder:
        if flags.is_dataflow and not options.get_all_options()["sdk_container_image"]:
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(folder)]
        result = pipeline.run(test_runner_api=False)
    if flags.is_dataflow:
        if template := options.view_as(GoogleCloudOptions).template_location:
            progress.say(f"Wrote the job to {template}.")
            return False
        progress.say(f"Submitted the Dataflow job {result.job_id()}.")
        if not wait:
            return False
    result.wait_until_finish()
    return True


def _run_here(pipeline: beam.Pipeline) -> None:
    """Runs the job on a thread, so that Ctrl-C and a dead worker are noticed at once. Beam would wait for ever."""
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(pipeline.run(test_runner_api=False))
        except BaseException as error:
            outcome.set_exception(error)

    with contextlib.ExitStack() as stack:
        is_in_memory = pipeline.options.view_as(DirectOptions).direct_running_mode == "in_memory"
        workers = [] if is_in_memory else stack.enter_context(_private_workers())
        threading.Thread(target=work, daemon=True).start()
        while not concurrent.futures.wait([outcome], _POLL_SECONDS).done:
            _check(workers)
        if outcome.exception():
            _check(workers)
        outcome.result()


def _check(workers: list[subprocess.Popen[bytes]]) -> None:
    if dead := [worker.returncode for worker in workers if worker.poll()]:
        raise Error(
            f"a worker process died with status {dead[0]}; it may have run out of memory. Nothing was replaced."
        )


@contextlib.contextmanager
def _private_workers() -> Iterator[list[subprocess.Popen[bytes]]]:
    """Binds Beam's servers, which have no authentication, to loopback, and keeps hold of its worker processes."""
    workers: list[subprocess.Popen[bytes]] = []
    bind = _Server.add_insecure_port

    def bind_loopback(server: _Server, address: str) -> int:
        return int(bind(server, address.replace("[::]", "localhost")))

    def start(command: str, **options: Any) -> subprocess.Popen[bytes]:
        workers.append(
            subprocess.Popen(f"exec {command}", **options, stderr=None if progress.is_verbose() else subprocess.DEVNULL)
        )
        return workers[-1]

    try:
        with (
            mock.patch.object(_Server, "add_insecure_port", bind_loopback),
            mock.patch.object(local_job_service, "subprocess", types.SimpleNamespace(Popen=start)),
        ):
            yield workers
    finally:
        for worker in workers:
            worker.kill()
