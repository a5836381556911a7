"""From one spec: typed TFRecords, a tf.Transform graph and a trained, servable model.

Each name is imported when it is first used, so importing this package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from recordmill_core.errors import Error

if TYPE_CHECKING:
    from beam_pipeline.evaluate.launch import check, evaluate
    from beam_pipeline.predict.in_process import Predictor, predict
    from beam_pipeline.prepare.from_beam import Prepare
    from beam_pipeline.prepare.launch import prepare
    from recordmill.draft import infer
    from recordmill.reading import read
    from trainer.export import export
    from trainer.input.datasets import load
    from trainer.input.folders import describe
    from trainer.input.python_map import python_map
    from trainer.train import train

__all__ = [
    "Error",
    "Predictor",
    "Prepare",
    "check",
    "describe",
    "evaluate",
    "export",
    "infer",
    "load",
    "predict",
    "prepare",
    "python_map",
    "read",
    "train",
]

_HOMES = {
    "Prepare": "beam_pipeline.prepare.from_beam",
    "prepare": "beam_pipeline.prepare.launch",
    "predict": "beam_pipeline.predict.in_process",
    "Predictor": "beam_pipeline.predict.in_process",
    "check": "beam_pipeline.evaluate.launch",
    "evaluate": "beam_pipeline.evaluate.launch",
    "infer": "recordmill.draft",
    "read": "recordmill.reading",
    "describe": "trainer.input.folders",
    "export": "trainer.export",
    "load": "trainer.input.datasets",
    "python_map": "trainer.input.python_map",
    "train": "trainer.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recordmill' has no attribute {name!r}")
    if name in ("export", "load", "python_map"):
        importlib.import_module("recordmill_core.process").import_tensorflow()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
