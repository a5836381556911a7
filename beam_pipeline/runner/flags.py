"""Beam's flags, as far as they can be checked without importing Beam."""

import argparse
import os
import urllib.parse
from collections.abc import Mapping, Sequence

from recordmill_core import files
from recordmill_core.errors import Error

_LOCAL = ("direct", "switchingdirect", "fnapi")
_NEEDED = {"project": "PROJECT", "region": "REGION", "temp_location": "gs://BUCKET/temp"}
_READ = ("runner", *_NEEDED, "staging_location", "dataflow_endpoint", "direct_num_workers", "direct_running_mode")


class Flags:
    """The flags that were given, and what they say of where the job runs."""

    def __init__(self, given: Sequence[str] = ()) -> None:
        self.given = [given] if isinstance(given, str) else list(given)
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in _READ:
            parser.add_argument(f"--{name}", nargs="?", default="", const="")
        self._values = vars(parser.parse_known_args(self.given)[0])
        runner = self._values["runner"].rpartition(".")[2].lower().removesuffix("runner")
        self.is_local, self.is_dataflow = not runner or runner in _LOCAL, runner == "dataflow"
        if self.is_dataflow:
            # Without these, Beam would run gcloud, or make a bucket of its own.
            if lacking := [f"--{name} {example}" for name, example in _NEEDED.items() if not self._values[name]]:
                raise Error(f"DataflowRunner needs {' and '.join(lacking)}.")
            self.check_paths({f"--{name}": [self._values[name]] for name in ("temp_location", "staging_location")})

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

    def check_paths(self, paths: Mapping[str, Sequence[str]]) -> None:
        """Refuses paths that Dataflow's workers could not reach. A stand-in service on this machine can."""
        if self.is_dataflow and urllib.parse.urlparse(self._values["dataflow_endpoint"]).hostname != "localhost":
            for name, given in paths.items():
                if local := next((path for path in given if path and files.is_local(path)), None):
                    raise Error(f"{name}: {local} is local, so Dataflow's workers cannot reach it. Use a gs:// path.")
