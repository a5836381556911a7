"""What the environment says of this process's part in a run. It needs no TensorFlow."""

import json
import os
from typing import NamedTuple, Self

from recordmill_core.errors import Error

_TRAINERS = ("chief", "worker")


class Role(NamedTuple):
    """One task of TF_CONFIG's cluster; without TF_CONFIG, a lone trainer."""

    trainers: dict[str, list[str]]
    """The addresses of the tasks that train, by type."""
    type: str
    number: int

    @classmethod
    def from_environment(cls) -> Self:
        """Vertex AI may call the chief `master`, a name that TensorFlow no longer takes."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG", "{}").replace('"master"', '"chief"'))
            cluster, task = config.get("cluster", {}), config.get("task", {})
            trainers = {name: list(addresses) for name, addresses in cluster.items() if name in _TRAINERS}
            return cls(trainers, task.get("type", "chief"), int(task.get("index", 0)))
        except (ValueError, AttributeError, TypeError):
            raise Error("TF_CONFIG is not a JSON object with `cluster` and `task`.") from None

    @property
    def trainer_count(self) -> int:
        return sum(map(len, self.trainers.values()))

    @property
    def is_chief(self) -> bool:
        return self.type == "chief" or (self.type == "worker" and "chief" not in self.trainers and self.number == 0)

    def has_work(self, strategy: str) -> bool:
        """The chief does the evaluating, no strategy has parameter servers, and only two let workers help."""
        return self.is_chief or (self.type == "worker" and strategy in ("auto", "multi-worker"))


def launch_id() -> str:
    """Returns what Vertex AI calls this job and trial, which stays the same over restarts; elsewhere, nothing."""
    return "/".join(filter(None, map(os.environ.get, ("CLOUD_ML_JOB_ID", "CLOUD_ML_TRIAL_ID"))))
