"""Imports the packages of `recordmill[pretrained]`, or says how to get them."""

from typing import Any

from recordmill_core.errors import Error
from recordmill_core.process import import_quietly

HUBS = ("hf://", "kaggle://")
TEXT_OPERATIONS = "tensorflow_text"
"""A SavedModel that holds a tokenizer loads only once this has been imported."""


def require(module: str = "keras_hub") -> Any:
    """Returns one of the extra's modules."""
    try:
        return import_quietly(module)
    except ImportError as error:
        raise Error(f"an `encoder` needs more packages ({error}). Run: pip install 'recordmill[pretrained]'") from None
