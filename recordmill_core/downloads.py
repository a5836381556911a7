"""Copies of a bucket's files on this machine, for TensorFlow, which is never given a remote path."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterable

from recordmill_core import files, threads

_lock = threading.Lock()
_roots: list[tempfile.TemporaryDirectory[str]] = []  # One at most. Python removes it when the process ends.


def local_copy(folder: str, paths: Iterable[str], version: str = "") -> str:
    """Returns a local folder that holds these files of `folder`. Each is downloaded once for a `version` of it."""
    if files.is_local(folder):
        return folder
    with _lock:
        if not _roots:
            _roots.append(tempfile.TemporaryDirectory(prefix="recordmill-"))
        copy = os.path.join(_roots[0].name, hashlib.sha256(f"{version} {folder}".encode()).hexdigest()[:16])
    lacking = [path for path in paths if not files.is_file(files.join(copy, path))]
    threads.each(lambda path: files.copy(files.join(folder, path), files.join(copy, path)), lacking, folder)
    return copy


def remove_all() -> None:
    """For a process that ends without Python's own clearing up."""
    while _roots:
        _roots.pop().cleanup()
