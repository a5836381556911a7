"""Zip archives, which are read as folders are."""

import contextlib
import functools
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

import pyarrow as pa

from recordmill_core import compression, files
from recordmill_core.errors import Error

DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError)
_IS_ENCRYPTED = 0x1


def is_archive(path: str) -> bool:
    """Goes by the name, since a workbook is a zip too."""
    return path.lower().endswith(".zip")


@functools.lru_cache(maxsize=2)
def _opened(path: str, stamp: files.Stamp | None) -> zipfile.ZipFile:
    """Is kept open, or each member would read the whole directory again. Threads may share it."""
    return zipfile.ZipFile(files.open_input(path, stamp))


def sizes_in(path: str, stamp: files.Stamp) -> dict[str, int]:
    """Returns the unpacked size of each file in an archive, by its path there."""
    try:
        members = [member for member in _opened(path, stamp).infolist() if not member.filename.endswith("/")]
    except (*DAMAGE, ValueError) as error:
        raise Error(f"{path} cannot be read as a zip; it may be damaged or cut short: {error}") from None
    if any(member.flag_bits & _IS_ENCRYPTED for member in members):
        raise Error(f"{path} has a password. Unpack it first.")
    compression.check_unpacked(path, stamp.size, sum(member.file_size for member in members))
    if len(sizes := {member.filename: member.file_size for member in members}) < len(members):
        raise Error(f"{path} holds two files of one name. Unpack it first.")
    return dict(sorted(sizes.items()))


@contextlib.contextmanager
def open_stream(path: str, stamp: files.Stamp | None, member: str) -> Iterator[pa.NativeFile]:
    """Opens a member to be read from its start, with any compression of its own undone too."""
    with _opened(path, stamp).open(member) as stream:
        assert isinstance(stream, zipfile.ZipExtFile)
        yield compression.undone(pa.PythonFile(stream, "r"), stream.peek(compression.HEAD_BYTES))


def open_input(path: str, stamp: files.Stamp | None, member: str) -> pa.NativeFile:
    """Opens a member for random access, as a copy that goes when it is closed."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115  The caller closes it.
    with _opened(path, stamp).open(member) as stream:
        shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return pa.PythonFile(copy, "r")
