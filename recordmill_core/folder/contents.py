"""The file that lists a folder's other files, and by which they are known to be whole."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

import google_crc32c
from pydantic import AfterValidator, Field

from recordmill_core import downloads, files, threads
from recordmill_core.errors import Error
from recordmill_core.storage import Entry

FORMAT_VERSION = 2
UNFINISHED = "UNFINISHED.json"


def _inside(path: str) -> str:
    if path.startswith("/") or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} leads outside the folder")
    return path


InnerPath = Annotated[str, AfterValidator(_inside)]


def _checksum(described: dict[str, Any]) -> int:
    return int(google_crc32c.value(json.dumps(described).encode()))


def _checksums(folder: str, paths: list[str]) -> dict[str, int]:
    found = threads.each(files.checksum, [files.join(folder, path) for path in paths], folder)
    return dict(zip(paths, found, strict=True))


class Contents(Entry):
    """The file that is written last, and makes a folder whole."""

    FILE: ClassVar[str]
    NOUN: ClassVar[str]

    format_version: int = FORMAT_VERSION
    job: str = ""
    """The job that wrote the folder."""
    inventory: dict[InnerPath, int] = Field(default_factory=dict)
    """The size of every other file that recordmill wrote here."""
    checksums: dict[InnerPath, int] = Field(default_factory=dict)
    """The CRC-32C of each, but for shards, whose records have their own."""

    def __hash__(self) -> int:
        """Lets what was loaded from a folder be cached by its description."""
        return hash(self.job)

    @classmethod
    def read(cls, folder: str, verify: bool = True) -> Self:
        """Reads a folder's description. Unless it is only to learn which files are recordmill's, it must be intact."""
        path = files.join(folder, cls.FILE)
        if not files.is_file(path):
            if files.is_file(files.join(folder, UNFINISHED)):
                raise Error(f"{folder} is unfinished: the job that wrote it was stopped. Run it again.")
            if not files.is_folder(folder):
                raise Error(f"{folder} does not exist.")
            raise Error(f"{folder} is not a {cls.NOUN}: it has no {cls.FILE}.")
        try:
            given = json.loads(files.read(path))
            if (version := given["format_version"]) > FORMAT_VERSION:
                raise Error(
                    f"{folder} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade recordmill."
                )
            if verify and version > 1 and given.pop("checksum") != _checksum(given):
                raise ValueError
            return cls.model_validate(given)
        except (ValueError, KeyError, TypeError):
            raise Error(f"{path} is damaged, or was not written by recordmill.") from None

    def as_json(self) -> str:
        """Returns the file's text, which ends in a checksum of the rest."""
        described = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(described | {"checksum": _checksum(described)}, indent=1, ensure_ascii=False)

    def describing(self, folder: str, job: str) -> Self:
        """Returns the description with the inventory of a folder that is ready to be published."""
        found = files.walk(folder)
        sizes = {path: found[path] for path in sorted(self._published(found))}
        checksums = _checksums(folder, [path for path in sizes if not self._is_shard(path)])
        return self.model_copy(update={"inventory": sizes, "checksums": checksums, "job": job})

    def _published(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if not files.name(path).startswith(".")}

    def _is_shard(self, path: str) -> bool:
        return False

    @property
    def proves_its_files(self) -> bool:
        """Whether another job's files could not pass for its own: each has a checksum, or a digest in its name."""
        return True

    def _not_as_written(self, folder: str, path: str, fault: str) -> Error:
        return Error(f"{files.join(folder, path)} {fault}. Restore it, or make the {self.NOUN} again.")

    def check_sizes(self, folder: str, paths: list[str]) -> None:
        sizes = files.sizes(folder, paths)
        for path in paths:
            if (found := sizes.get(path)) != (written := self.inventory.get(path)):
                fault = "is missing" if found is None else f"has {found:,} bytes, but was written with {written:,}"
                raise self._not_as_written(folder, path, fault)

    def _check_checksums(self, folder: str, paths: list[str], copy: str) -> None:
        for path, checksum in _checksums(copy, [path for path in paths if path in self.checksums]).items():
            if checksum != self.checksums[path]:
                if copy != folder:
                    files.delete(files.join(copy, path))
                fault = "is damaged: its checksum is not the one that it was written with"
                raise self._not_as_written(folder, path, fault)

    def check_files(self, folder: str, paths: list[str]) -> list[str]:
        """Returns the files' full paths, once each is known to be as it was written."""
        self.check_sizes(folder, paths)
        self._check_checksums(folder, paths, folder)
        return [files.join(folder, path) for path in paths]

    def local_files(self, folder: str, paths: list[str]) -> list[str]:
        """Like `check_files`, but gives paths on this machine: for a folder in a bucket, those of copies."""
        copy = self._local_copy(folder, paths)
        return [files.join(copy, path) for path in paths]

    def local_folder(self, folder: str, inner: str) -> str:
        """Like `local_files`, for all the files below `inner`."""
        paths = [path for path in self.inventory if path.startswith(f"{inner}/")]
        return files.join(self._local_copy(folder, paths), inner)

    def _local_copy(self, folder: str, paths: list[str]) -> str:
        self.check_sizes(folder, paths)
        copy = downloads.local_copy(folder, paths, version=self.job)
        self._check_checksums(folder, paths, copy)
        return copy

    def read_json(self, folder: str, path: str) -> Any:
        (local_path,) = self.local_files(folder, [path])
        try:
            return json.loads(files.read(local_path))
        except ValueError:  # Format 1 has no checksum to say so first.
            raise self._not_as_written(folder, path, "is damaged") from None
