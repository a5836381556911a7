"""Copies of a bucket's files on this machine, for TensorFlow, which is never given a remote path."""

import hashlib
import os
from collections.abc import Iterable

from recordmill_core import files, temporary, threads


def local_copy(folder: str, paths: Iterable[str], version: str = "") -> str:
    """Returns a local folder that holds these files of `folder`. Each is downloaded once for a `version` of it."""
    if files.is_local(folder):
        return folder
    copy = os.path.join(temporary.folder(), hashlib.sha256(f"{version} {folder}".encode()).hexdigest()[:16])
    lacking = [path for path in paths if not files.is_file(files.join(copy, path))]
    threads.each(lambda path: files.copy(files.join(folder, path), files.join(copy, path)), lacking, folder)
    return copy
