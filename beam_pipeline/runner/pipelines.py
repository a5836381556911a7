"""Builds a pipeline for the runner that the flags name, and runs it."""

import concurrent.futures
import contextlib
import io
import logging
import tempfile
import threading
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TypeOptions,
)
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle

from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.waiting import wait_for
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
    """Returns an empty pipeline for the runner that the flags name."""
    options = _options(flags)
    if not flags.is_local:
        try:
            return beam.Pipeline(options=options)
        except ValueError as error:
            raise Error(str(error)) from None
    # The DirectRunner would first download Prism. This is its own batch engine, the same online and offline.
    options.view_as(DirectOptions).direct_num_workers = flags.workers
    # Its other modes listen on every interface, without authentication. See rows/step_pool.py.
    options.view_as(DirectOptions).direct_running_mode = "in_memory"
    provision = beam_provision_api_pb2.ProvisionInfo(
        pipeline_options=JobServiceHandle.encode_pipeline_options(options.get_all_options())
    )
    return beam.Pipeline(fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision)), options)


def run(pipeline: beam.Pipeline, flags: Flags, wait: bool, has_encoder: bool = False) -> bool:
    """Runs a pipeline, and tells whether the job has finished. Only one for Dataflow may not have."""
    if flags.is_local:
        _run_here(pipeline)
        return True
    options = pipeline.options
    with tempfile.TemporaryDirectory() as folder:
        if flags.is_dataflow and not options.get_all_options()["sdk_container_image"]:
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(folder, has_encoder)]
        result = pipeline.run(test_runner_api=False)
    if flags.is_dataflow:
        if template := options.view_as(GoogleCloudOptions).template_location:
            progress.say(f"Wrote the job to {template}.")
            return False
        progress.say(f"Submitted the Dataflow job {result.job_id()}.")
        if not wait:
            return False
    wait_for(result, flags.is_dataflow)
    return True


def _run_here(pipeline: beam.Pipeline) -> None:
    """Runs the job on a thread, so that Ctrl-C is noticed at once. Beam would first wait for its workers."""
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def work() -> None:
        try:
            outcome.set_result(pipeline.run(test_runner_api=False))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not concurrent.futures.wait([outcome], _POLL_SECONDS).done:
        pass  # A wait with no end would not be interrupted by a signal that another thread took.
    outcome.result()
