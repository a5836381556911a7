"""One private folder for the temporary files that this process may still hold when it is stopped."""

import shutil
import tempfile
import threading

_lock = threading.Lock()
_roots: list[tempfile.TemporaryDirectory[str]] = []  # One at most. Python removes it when the process ends.


def folder() -> str:
    """Returns the folder, and makes it on the first call."""
    with _lock:
        if not _roots:
            _roots.append(tempfile.TemporaryDirectory(prefix="recordmill-", ignore_cleanup_errors=True))
        return _roots[0].name


def remove_all() -> None:
    """For a process that ends without Python's own clearing up."""
    for root in _roots:
        shutil.rmtree(root.name, ignore_errors=True)
