"""All-or-nothing publishing of a folder, with no reliance on renaming one.

A job writes below a hidden staging folder. To publish, it lists every file that it may touch in UNFINISHED.json,
deletes the old description and files, moves the new files in, and writes the new description last.
"""

import contextlib
import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import pydantic

from recordmill_core import files, threads
from recordmill_core.errors import Error, StoreError
from recordmill_core.folder.contents import UNFINISHED, Contents, InnerPath
from recordmill_core.folder.scratch import Scratch, claimed, new_root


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

    def refuse_others(self, paths: set[str]) -> set[str]:
        """Refuses to go on if a file that recordmill did not write is at one of the paths; or returns `owned`."""
        # In this order, since another attempt to publish lists its files before it moves them.
        present = files.sizes(self.out, paths)
        owned = self.owned()
        if others := sorted(present.keys() - owned):
            full = files.join(self.out, others[0])
            raise Error(f"{full} is in the way, and recordmill did not write it. Move it, or choose another --out.")
        return owned

    def publish(self, description: Contents) -> None:
        """Takes what `describing` gave. A runner may call this again at any point of it, also while it is running."""
        with self.keeping_errors():
            try:
                if not self._is_published():
                    self._swap(description)
            except StoreError:
                raise
            except (Error, FileNotFoundError):  # Another attempt may have finished, and cleared the scratch folder.
                if not self._is_published() and not self._restore(description):
                    self.check_now()
                    raise
        files.delete(files.join(self.out, UNFINISHED))
        self.discard()

    def _is_published(self) -> bool:
        exists = files.is_file(files.join(self.out, self.description.FILE))
        return exists and self.description.read(self.out, verify=False).job == self.id

    def _swap(self, description: Contents) -> None:
        """All that appears in `out` is moved from the scratch folder, so a job that has lost it can add nothing."""
        final, journal = (self.temp(uuid.uuid4().hex) for _ in range(2))
        paths = set(description.inventory)
        owned = self.refuse_others(paths)
        # Written now, so that a full disk stops the job while the old folder is still whole.
        files.write(final, description.as_json())
        files.write(journal, json.dumps(sorted(owned | paths)))
        self.check_now()
        files.move(journal, files.join(self.out, UNFINISHED))
        if self._is_published():
            return
        # A delete cannot be made to depend on the claim, so the claim is looked at just before.
        self.check_now()
        files.delete(files.join(self.out, description.FILE))
        self.check_now()
        threads.each(files.delete, [files.join(self.out, path) for path in owned - paths], self.out)
        _prune(self.out, owned - paths)
        threads.each(self._move_in, paths, self.out)
        description.check_sizes(self.out, sorted(paths))
        self.check_now()
        files.move(final, files.join(self.out, description.FILE))

    def _move_in(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # Another attempt has moved it.
            files.move(self.new(path), files.join(self.out, path))

    def _restore(self, description: Contents) -> bool:
        """Writes the description again if this attempt was held up, and deleted it in the place of the old one."""
        if not description.proves_its_files or files.sizes(self.out, [description.FILE, UNFINISHED]):
            return False
        try:
            description.check_files(self.out, list(description.inventory))
        except Error:
            return False
        files.write(files.join(self.out, description.FILE), description.as_json())
        return True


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
        staging = Staging(new_root(out), description, overwrite)
        below = threads.each(lambda entry: files.walk(files.join(out, entry)), entries, out)
        inner = {files.join(entry, path) for entry, paths in zip(entries, below, strict=True) for path in paths}
        staging.refuse_others({path for path in inner if not files.name(path).startswith(".")} | set(entries))
        with claimed(staging):
            yield staging
