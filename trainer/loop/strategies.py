"""Chooses the tf.distribute strategy, and says which process is the chief."""

import json
import os
from dataclasses import dataclass

import tensorflow as tf

from recordmill_core.errors import Error
from recordmill_core.folder.training import Strategy


@dataclass(frozen=True)
class Cluster:
    """A distribution strategy, and this process's part in it."""

    strategy: tf.distribute.Strategy
    is_chief: bool = True
    has_peers: bool = False

    @property
    def is_tpu(self) -> bool:
        return isinstance(self.strategy, tf.distribute.TPUStrategy)

    def agreed(self, value: float) -> float:
        """Waits for all the workers, and returns the chief's value, so that they all decide alike."""
        if not self.has_peers:
            return value
        vote = tf.constant([value, 1] if self.is_chief else [0, 0], tf.float64)
        total, count = self.strategy.reduce("SUM", self.strategy.run(tf.identity, (vote,)), None).numpy()
        return float(total / count)


def _cluster_config() -> dict[str, dict[str, object]]:
    """Reads TF_CONFIG, in which Vertex AI may call the chief `master`, a name that TensorFlow no longer takes."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "{}").replace('"master"', '"chief"'))
        return {"cluster": dict(config.get("cluster", {})), "task": dict(config.get("task", {}))}
    except (ValueError, AttributeError, TypeError):
        raise Error("TF_CONFIG is not a JSON object with `cluster` and `task`.") from None


def connect(name: Strategy) -> Cluster:
    """Call it before any other use of TensorFlow: workers can only be joined at the start."""
    config = _cluster_config()
    spec = tf.train.ClusterSpec(config["cluster"])
    workers = sum(spec.num_tasks(job) for job in spec.jobs if job in ("chief", "worker"))
    if name == "auto":
        many = len(tf.config.list_physical_devices("GPU")) > 1
        name = (
            "multi-worker"
            if workers > 1
            else "tpu"
            if tf.config.list_physical_devices("TPU")
            else "mirrored"
            if many
            else name
        )
    if name == "multi-worker":
        if not workers:
            raise Error("--strategy multi-worker needs TF_CONFIG, with the cluster and this process's task.")
        job, index = config["task"].get("type"), int(str(config["task"].get("index", 0)))
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            spec, task_type=job, task_id=index, rpc_layer="grpc"
        )
        is_chief = job == "chief" or ("chief" not in spec.jobs and index == 0)
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy(resolver), is_chief, workers > 1)
    if name == "tpu":
        if not tf.config.list_physical_devices("TPU"):
            raise Error("--strategy tpu found no TPU on this machine. Run it on a TPU VM, with TensorFlow's TPU build.")
        # Any other name would be looked up through Google's metadata server.
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return Cluster(tf.distribute.TPUStrategy(resolver))
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return Cluster(tf.distribute.MirroredStrategy([device.name for device in devices]))
    return Cluster(tf.distribute.get_strategy())
