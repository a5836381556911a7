"""Beam's flags, as far as they can be checked without importing Beam."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from typing import Self

from recordmill_core import files
from recordmill_core.errors import Error

_LOCAL = ("direct", "switchingdirect", "fnapi")
_NEEDED = {"project": "PROJECT", "region": "REGION", "temp_location": "gs://BUCKET/temp"}
_MASTERS = ("job_endpoint", "flink_master", "spark_master_url", "spark_rest_url")
_READ = (
    *("runner", "direct_num_workers", "direct_running_mode", "environment_type", "environment_config"),
    *(*_NEEDED, "staging_location", "dataflow_endpoint", *_MASTERS),
)
_IN_DOCKER = ("portable", "flink", "spark", "samza")  # Unless --environment_type says otherwise.
_THIS_MACHINE = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/?|\[(auto|local)\]|local(\[.*\])?|")


class Flags:
    """The flags that were given, and what they say of where the job runs."""

    def __init__(self, given: Sequence[str] = ()) -> None:
        self.given = [given] if isinstance(given, str) else list(given)
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in _READ:
            parser.add_argument(f"--{name}", nargs="?", default="", const="")
        self._values = vars(parser.parse_known_args(self.given)[0])
        self._runner = runner = self._values["runner"].rpartition(".")[2].lower().removesuffix("runner")
        if runner == "dask":
            raise Error("Beam's DaskRunner cannot run recordmill's jobs. Leave --runner out, or use Dataflow or Prism.")
        self.is_local, self.is_dataflow = not runner or runner in _LOCAL, runner == "dataflow"
        if self.is_dataflow:
            # Without these, Beam would run gcloud, or make a bucket of its own.
            if lacking := [f"--{name} {example}" for name, example in _NEEDED.items() if not self._values[name]]:
                raise Error(f"DataflowRunner needs {' and '.join(lacking)}.")
            self.check_paths({"--staging_location": [self._values["staging_location"]]})
        self.check_paths({"--temp_location": [self.temp_location]})

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        """Takes the options of a pipeline that the user has made."""
        return cls([f"--{name}={options[name]}" for name in _READ if options.get(name)])

    @property
    def temp_location(self) -> str:
        """Beam's folder for what workers pass to each other; empty, if none was given."""
        return files.resolve(self._values["temp_location"]) if self._values["temp_location"] else ""

    @property
    def workers(self) -> int:
        """How many workers a local run has."""
        given = self._values["direct_num_workers"]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return (int(given) if given.isdigit() else 0) or cores

    @property
    def step_processes(self) -> int:
        """How many processes of their own the user's steps get."""
        return self.workers if self.is_local and self._values["direct_running_mode"] == "multi_processing" else 0

    @property
    def _workers_share_disk(self) -> bool:
        """Whether a local path means the same to the workers. A stand-in for Dataflow on this machine counts."""
        if self.is_dataflow:
            return self._values["dataflow_endpoint"].startswith("http://localhost:")
        environment = self._values["environment_type"].upper() or ("DOCKER" if self._runner in _IN_DOCKER else "")
        if self.is_local or environment == "LOOPBACK" or self._values["temp_location"].startswith("file://"):
            return True
        hosts = [self._values[name] for name in _MASTERS]
        hosts += [self._values["environment_config"]] if environment == "EXTERNAL" else []
        return environment != "DOCKER" and all(map(_THIS_MACHINE.fullmatch, hosts))

    def check_paths(self, paths: Mapping[str, Sequence[str]]) -> None:
        """Refuses paths that the workers could not reach."""
        advice = "Use a gs:// path."
        if not self.is_dataflow:
            advice = "Use a bucket or, if every worker mounts this disk, say so with --temp_location file:///FOLDER."
        for name, given in paths.items():
            local = next((path for path in given if path and files.is_local(path)), None)
            if local and not self._workers_share_disk:
                raise Error(f"{name}: {local} is local, so the job's workers cannot reach it. {advice}")
