"""All-or-nothing publishing of a folder, with no reliance on renaming one.

A job writes below a hidden staging folder. To publish, it lists every file that it may touch in UNFINISHED.json,
deletes the old description and files, moves the new files in, and writes the new description last.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import pydantic

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.contents import UNFINISHED, Contents, InnerPath

PREFIX = ".recordmill-"


@dataclass(frozen=True)
class Scratch:
    """A job's own hidden folder. The job may go on only while the claim in it stands."""

    root: str

    @property
    def id(self) -> str:
        return files.name(self.root).rpartition(".")[2]

    def temp(self, *path: str) -> str:
        return files.join(self.root, "temp", *path)

    def claim(self) -> None:
        files.write(files.join(self.root, "claim"), "")

    def check(self) -> None:
        """Stops a worker whose job has failed, was interrupted, or has given way to a later one."""
        if not files.is_file(files.join(self.root, "claim")):
            raise Error(self.failure() or f"another job has taken over {files.parent(self.root)}.")

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Keeps the first user error of a job for its launcher, since runners garble exceptions."""
        self.check()
        try:
            yield
        except Error as error:
            if files.is_file(claim := files.join(self.root, "claim")):
                with contextlib.suppress(OSError):
                    files.write(files.join(self.root, "error"), str(error))
                    files.delete(claim)
            raise

    def failure(self) -> str | None:
        path = files.join(self.root, "error")
        return files.read(path).decode() if files.is_file(path) else None

    def discard(self) -> None:
        files.delete(files.join(self.root, "claim"))
        for _ in range(20):  # A worker may write once more before it sees that the claim is gone.
            with contextlib.suppress(OSError):
                return files.delete_tree(self.root)
            time.sleep(0.1)


@dataclass(frozen=True)
class Staging(Scratch):
    """The scratch folder of a job that publishes a data or model folder."""

    description: type[Contents]
    overwrite: bool

    @property
    def out(self) -> str:
        return files.parent(self.root)

    def new(self, *path: str) -> str:
        """Returns where to write a file that is to be published."""
        return files.join(self.root, "new", *path)

    def owned(self) -> set[str]:
        """Returns the files of `out` that recordmill wrote, if this job may replace them."""
        owned = set()
        if files.is_file(journal := files.join(self.out, UNFINISHED)):
            try:
                owned |= set(pydantic.TypeAdapter(list[InnerPath]).validate_json(files.read(journal)))
            except ValueError:
                raise Error(f"{journal} was not written by recordmill. Move it, or choose another --out.") from None
        if files.is_file(files.join(self.out, self.description.FILE)):
            owned |= set(self.description.read(self.out, verify=False).inventory)
            refuse_replacing(self.out, self.description, self.overwrite)
        return owned

    def refuse_others(self, paths: set[str], owned: set[str]) -> None:
        for path in sorted(paths - owned):
            if files.is_file(full := files.join(self.out, path)):
                raise Error(f"{full} is in the way, and recordmill did not write it. Move it, or choose another --out.")

    def holds_everything(self) -> bool:
        """Tells whether no attempt to publish has begun."""
        return files.is_file(files.join(self.root, "claim")) and not files.is_file(self.temp(self.description.FILE))

    def publish(self, description: Contents) -> None:
        """A runner may call this again after any step of it, so the first call records what is to be done."""
        final, published = self.temp(description.FILE), files.join(self.out, description.FILE)
        if not files.is_file(final):
            if files.is_file(published) and self.description.read(self.out, verify=False).job == self.id:
                return self._finish()
            self.check()
            # Written now, so that a full disk stops the job while the old folder is still whole.
            files.write(final, description.describing(self.new(), self.id).as_json())
        self.check()
        paths, owned = set(self.description.read(self.temp()).inventory), self.owned()
        waiting = paths & set(files.walk(self.new()))
        self.refuse_others(paths, owned)
        files.write(self.temp(UNFINISHED), json.dumps(sorted(owned | paths)))
        files.move(self.temp(UNFINISHED), files.join(self.out, UNFINISHED))
        for path in (description.FILE, *(owned - paths)):
            files.delete(files.join(self.out, path))
        _prune(self.out, owned - paths)
        for path in waiting:
            files.move(self.new(path), files.join(self.out, path))
        self.check()
        files.move(final, published)
        self._finish()

    def _finish(self) -> None:
        files.delete(files.join(self.out, UNFINISHED))
        self.discard()


def _prune(out: str, paths: set[str]) -> None:
    """Removes the folders that deleting these files has left empty."""
    if files.is_local(out):
        for folder in sorted({files.parent(path) for path in paths} - {""}, reverse=True):
            with contextlib.suppress(OSError):  # It stops at `out`, which holds the staging folder.
                os.removedirs(files.join(out, folder))


@contextlib.contextmanager
def _locked(out: str) -> Iterator[None]:
    """Refuses a second job on one machine. Object stores have no locks: there, the later job takes the claim."""
    if not files.is_local(out):
        yield
        return
    existed = files.is_folder(out)
    files.make_folder(out)
    descriptor = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another job is writing to {out}. Wait for it, or choose another --out.") from None
        try:
            yield
        finally:
            if not existed and not files.children(out):
                os.rmdir(out)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def claimed(scratch: Scratch) -> Iterator[None]:
    """Claims a scratch folder, and discards it if the job fails."""
    try:
        scratch.claim()
        yield
    except BaseException as error:
        failure = scratch.failure() if isinstance(error, Exception) else None
        scratch.discard()
        if failure:
            raise Error(failure) from None
        if os.strerror(errno.ENOSPC) in str(error):  # TensorFlow and Beam each wrap it in an error of their own.
            raise Error(f"the disk that holds {files.parent(scratch.root)} is full. Nothing was replaced.") from None
        raise


def scratch_beside(path: str) -> Scratch:
    """Returns a scratch folder for a job that writes one file, having cleared those of earlier jobs for that file."""
    folder, mark = files.parent(path), f"{PREFIX}{hashlib.sha256(path.encode()).hexdigest()[:8]}."
    _clear(folder, mark)
    return Scratch(files.join(folder, mark + uuid.uuid4().hex[:12]))


def _clear(folder: str, mark: str) -> None:
    for child in files.children(folder):
        if child.startswith(mark):
            Scratch(files.join(folder, child)).discard()


def refuse_replacing(out: str, description: type[Contents], overwrite: bool) -> None:
    """Raises an Error if `out` holds a published folder that may not be replaced."""
    if not overwrite and files.is_file(files.join(out, description.FILE)):
        raise Error(f"{out} already holds a {description.NOUN}. Pass --overwrite to replace it.")


@contextlib.contextmanager
def stage(out: str, description: type[Contents], overwrite: bool, entries: tuple[str, ...]) -> Iterator[Staging]:
    """Claims `out` for a job that will publish the named top-level files and folders."""
    if files.is_file(out):
        raise Error(f"{out} is a file, but --out must be a folder.")
    with _locked(out):
        staging = Staging(files.join(out, f"{PREFIX}job.{uuid.uuid4().hex[:12]}"), description, overwrite)
        inner = {files.join(entry, path) for entry in entries for path in files.walk(files.join(out, entry))}
        visible = {path for path in inner if not files.name(path).startswith(".")}
        staging.refuse_others(visible | set(entries), staging.owned())
        _clear(out, f"{PREFIX}job.")
        with claimed(staging):
            yield staging
