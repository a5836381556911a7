"""Chooses the tf.distribute strategy, and joins the other workers."""

from dataclasses import dataclass

import tensorflow as tf

from recordmill_core.errors import Error
from recordmill_core.folder.training import Strategy
from trainer.loop.roles import Role


@dataclass(frozen=True)
class Cluster:
    """A distribution strategy, and this process's part in it."""

    strategy: tf.distribute.Strategy
    is_chief: bool = True
    workers: int = 1

    @property
    def is_tpu(self) -> bool:
        return isinstance(self.strategy, tf.distribute.TPUStrategy)

    def agreed(self, value: float) -> float:
        """Waits for all the workers, and returns the chief's value, so that they all decide alike."""
        if self.workers == 1:
            return value
        vote = tf.constant([value, 1] if self.is_chief else [0, 0], tf.float64)
        total, count = self.strategy.reduce("SUM", self.strategy.run(tf.identity, (vote,)), None).numpy()
        return float(total / count)


def _chosen(role: Role) -> Strategy:
    if role.trainer_count > 1:
        return "multi-worker"
    if tf.config.list_physical_devices("TPU"):
        return "tpu"
    return "mirrored" if len(tf.config.list_physical_devices("GPU")) > 1 else "auto"


def connect(name: Strategy, role: Role) -> Cluster:
    """Call it before any other use of TensorFlow: workers can only be joined at the start."""
    name = _chosen(role) if name == "auto" else name
    if name == "multi-worker":
        if not role.trainer_count:
            raise Error("--strategy multi-worker needs TF_CONFIG, with the cluster and this process's task.")
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(role.trainers), task_type=role.type, task_id=role.number, rpc_layer="grpc"
        )
        return Cluster(tf.distribute.MultiWorkerMirroredStrategy(resolver), role.is_chief, role.trainer_count)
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
