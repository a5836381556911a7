"""Says what a run will train on, and stops one that would leave its accelerator idle."""

import collections
import glob
import os
import shutil
import subprocess

import tensorflow as tf

from recordmill_core.errors import Error

_GPU_ADVICE = "Install tensorflow[and-cuda], and see that LD_LIBRARY_PATH holds the driver's and CUDA's libraries."


def _has_nvidia_gpu() -> bool:
    """Asks the driver, not TensorFlow. A container may have the devices or the tool without the other."""
    if glob.glob("/dev/nvidia[0-9]*"):
        return True
    if not (tool := shutil.which("nvidia-smi")):
        return False
    return b"GPU" in subprocess.run([tool, "-L"], capture_output=True, check=False).stdout


def check(device: str) -> str | None:
    """Raises an Error if TensorFlow lacks the device that was asked for. Returns a line about a GPU that it lacks."""
    if device != "auto" and not tf.config.list_physical_devices(device.upper()):
        advice = _GPU_ADVICE if device == "gpu" else "Run it on a TPU VM, with tensorflow-tpu and its own libtpu."
        raise Error(f"--device {device}: TensorFlow finds no {device.upper()}. {advice} --verbose shows what it tried.")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and not tf.config.list_physical_devices("GPU") and _has_nvidia_gpu():
        return f"This machine has a GPU that TensorFlow cannot use. {_GPU_ADVICE}"
    return None


def described(strategy: tf.distribute.Strategy, workers: int) -> str:
    """Returns, for example, "2 GPUs (NVIDIA L4), on each of 4 workers"."""
    if tf.distribute.get_strategy() is strategy:
        types = ["GPU" if tf.config.get_visible_devices("GPU") else "CPU"]
    else:
        types = [tf.DeviceSpec.from_string(name).device_type for name in strategy.extended.worker_devices]
    ((kind, count),) = collections.Counter(types).most_common(1)
    details = [tf.config.experimental.get_device_details(found) for found in tf.config.get_visible_devices(kind)]
    model = f" ({details[0]['device_name']})" if details and "device_name" in details[0] else ""
    return f"{count} {kind}{'s' * (count > 1)}{model}" + (f", on each of {workers} workers" if workers > 1 else "")
