"""A job's own hidden folder, and the claim in it by which a later job stops an earlier one."""

import contextlib
import errno
import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from recordmill_core import files, stores
from recordmill_core.errors import Error, LeftRunning, StoreError

PREFIX = ".recordmill-"
_JOB = f"{PREFIX}job."
_TRUSTED_SECONDS = 2  # For how long a claim in a bucket is taken to stand, since each look at it is a request.
_last_seen: dict[str, float] = {}


def new_root(folder: str) -> str:
    """Returns the path for a new job's scratch folder, inside the folder that jobs take from each other."""
    return files.join(folder, _JOB + uuid.uuid4().hex[:12])


@dataclass(frozen=True)
class Scratch:
    """A job's own hidden folder. The job may go on only while the claim in it stands."""

    root: str

    @property
    def id(self) -> str:
        return files.name(self.root).rpartition(".")[2]

    @property
    def _claim(self) -> str:
        return files.join(self.root, "claim")

    def temp(self, *path: str) -> str:
        return files.join(self.root, "temp", *path)

    def claim(self) -> None:
        """Stops the earlier jobs, and clears their files. Of two that start at once, at most one keeps its claim."""
        files.write(self._claim, "")
        folder = files.parent(self.root)
        for name in files.subfolders(folder):
            if name.startswith(_JOB) and name != files.name(self.root):
                Scratch(files.join(folder, name)).discard()

    def check_now(self) -> None:
        """Stops a worker whose job has failed, was interrupted, or has given way to a later one."""
        if not files.is_file(self._claim):
            folder = files.parent(self.root)
            if files.is_local(folder) and not files.is_folder(folder):
                raise Error(f"{folder} is gone, or is not on a disk that the job's workers share.")
            raise Error(self.failure() or f"another job has taken over {folder}.")

    def check(self) -> None:
        """Like `check_now`, for work that nobody sees before it is published. It may be called for every block."""
        if files.is_local(self.root):
            self.check_now()
        elif time.monotonic() > _last_seen.get(self.root, -_TRUSTED_SECONDS) + _TRUSTED_SECONDS:
            self.check_now()
            _last_seen[self.root] = time.monotonic()

    @contextlib.contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Ends the job at its first user error, and keeps that for the launcher, since runners garble exceptions."""
        try:
            yield
        except StoreError:  # The claim stays, so that the runner can try the step again.
            raise
        except Error as error:
            with contextlib.suppress(OSError, StoreError):
                if files.is_file(self._claim):
                    files.write(files.join(self.root, "error"), str(error))
                    files.delete(self._claim)
            raise

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Goes round each step of a job."""
        self.check()
        with self.keeping_errors():
            yield

    def failure(self) -> str | None:
        path = files.join(self.root, "error")
        return files.read(path).decode() if files.is_file(path) else None

    def discard(self) -> None:
        files.delete(self._claim)
        _last_seen.pop(self.root, None)
        for _ in range(20):  # A worker may write once more before it sees that the claim is gone.
            with contextlib.suppress(OSError):
                return files.delete_tree(self.root)
            time.sleep(0.1)


@dataclass(frozen=True)
class FileScratch(Scratch):
    """The scratch folder of a job that writes one file."""

    @classmethod
    def beside(cls, path: str) -> "FileScratch":
        """All jobs for one file work in one hidden folder, so that finding them takes no listing of a whole bucket."""
        folder = PREFIX + hashlib.sha256(path.encode()).hexdigest()[:8]
        return cls(new_root(files.join(files.parent(path), folder)))

    def discard(self) -> None:
        super().discard()
        files.delete_if_empty(files.parent(self.root))


@contextlib.contextmanager
def claimed(scratch: Scratch) -> Iterator[None]:
    """Claims a scratch folder, and discards it if the job fails."""
    try:
        scratch.claim()
        yield
    except LeftRunning:
        raise
    except BaseException as error:
        failure, outage = None, _outage(error)
        # Where the store is down, the next job clears up.
        if files.is_local(scratch.root) or not outage.startswith(f"{stores.bucket_of(scratch.root)}/"):
            with contextlib.suppress(StoreError):
                failure = scratch.failure() if isinstance(error, Exception) else None
                scratch.discard()
        if failure:
            raise Error(failure) from None
        if outage:
            raise StoreError(outage) from None
        if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow and Beam each wrap it in an error of their own.
            raise Error(_full_disk(scratch)) from None
        raise


def _outage(error: BaseException) -> str:
    """Returns the message of a StoreError, also from the traceback that a runner gives in its place."""
    if isinstance(error, StoreError):
        return str(error).partition(" [while running ")[0]
    found = re.search(r"\.(?:StoreError|Denied): (.*?)(?: \[while running .*)?$", str(error), re.MULTILINE)
    return found[1] if found else ""


def _full_disk(scratch: Scratch) -> str:
    place = files.parent(scratch.root) if files.is_local(scratch.root) else "the temporary folder"
    return f"the disk that holds {place} is full. Nothing was replaced."
