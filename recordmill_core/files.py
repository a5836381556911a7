"""The one way to reach a path, local or remote.

Arrow's file systems serve the job and the trainer alike: they need neither Beam nor TensorFlow, and release the GIL.
"""

import contextlib
import functools
import os
import posixpath
import re
import stat
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import google_crc32c
import pyarrow as pa
from pyarrow import fs

from recordmill_core.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]
_URI = re.compile(r"([a-z][a-z0-9+.-]*://[^/]*)(.*)", re.DOTALL)
_COPY_BYTES = 8 << 20

join = posixpath.join
parent = posixpath.dirname
name = posixpath.basename


def resolve(path: PathLike, base: str = "") -> str:
    """Returns an absolute path or URI, reading a relative one from the folder `base`."""
    text = os.path.expanduser(os.fspath(path)).removeprefix("file://")
    if not _URI.fullmatch(text):
        text = join(base, text)
    if uri := _URI.fullmatch(text):
        return uri[1] + posixpath.normpath(uri[2] or "/").rstrip("/")
    return os.path.abspath(text)


def is_local(path: str) -> bool:
    """Tells a path on this machine from a URI."""
    return not _URI.fullmatch(path)


def relative(path: str, folder: str) -> str:
    """Returns a path without the folder that it lies in."""
    return path.removeprefix(folder.rstrip("/") + "/")


@functools.cache
def _file_system(root: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(root + "/") if root else (fs.LocalFileSystem(), "")
    except pa.ArrowException as error:
        raise Error(f"{root} is not a place that recordmill can reach: {error}") from None


def _locate(path: str) -> tuple[fs.FileSystem, str]:
    uri = _URI.fullmatch(path)
    system, root = _file_system(uri[1] if uri else "")
    return system, root.rstrip("/") + uri[2] if uri else path


def _info(path: str) -> fs.FileInfo:
    system, inner = _locate(path)
    return system.get_file_info(inner)


def size(path: str) -> int | None:
    """Returns a file's size, or None where there is no such file."""
    info = _info(path)
    return info.size if info.is_file else None


def is_file(path: str) -> bool:
    """Tells whether a file, and not a folder, is at the path."""
    return size(path) is not None


def is_folder(path: str) -> bool:
    """Tells whether a folder is at the path."""
    return bool(_info(path).type == fs.FileType.Directory)


def _entries(folder: str, recursive: bool) -> dict[str, fs.FileInfo]:
    if not is_folder(folder):
        return {}
    system, inner = _locate(folder)
    infos = system.get_file_info(fs.FileSelector(inner, recursive=recursive, allow_not_found=True))
    return {relative(info.path, inner): info for info in sorted(infos, key=lambda info: info.path)}


def children(folder: str) -> list[str]:
    """Returns the names of the files and folders directly inside a folder."""
    return list(_entries(folder, recursive=False))


def walk(folder: str, recursive: bool = True) -> dict[str, int]:
    """Returns the size of each file below a folder, by its path inside it."""
    return {path: info.size for path, info in _entries(folder, recursive).items() if info.is_file}


def real(path: str) -> str:
    """Returns the path with no symbolic link in it."""
    return os.path.realpath(path) if is_local(path) else path


class Stamp(NamedTuple):
    """What changes when a file is replaced or written to."""

    real_path: str
    size: int
    times: tuple[int | None, ...]


def stamp(path: str) -> Stamp | None:
    """Returns None where there is no such file."""
    if not is_local(path):
        return _remote_stamp(path, _info(path))
    return _local_stamp(real(path))


def _remote_stamp(path: str, info: fs.FileInfo) -> Stamp | None:
    return Stamp(path, info.size, (info.mtime_ns,)) if info.is_file else None


def _local_stamp(real_path: str) -> Stamp | None:
    try:
        status = os.stat(real_path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # A copy can keep a file's time of change, but not its inode's.
    times = (status.st_mtime_ns, status.st_ctime_ns)
    return Stamp(real_path, status.st_size, times) if stat.S_ISREG(status.st_mode) else None


def stamps_below(folder: str) -> dict[str, Stamp | None]:
    """Returns the stamp of each file below a folder, by its path inside it; None for a link that leads nowhere."""
    if not is_local(folder):
        entries = _entries(folder, recursive=True).items()
        return {path: _remote_stamp(join(folder, path), info) for path, info in entries if info.is_file}
    return dict(sorted(_local_stamps("", (real(folder),)))) if is_folder(folder) else {}


def _local_stamps(inner: str, real_folders: tuple[str, ...]) -> Iterator[tuple[str, Stamp | None]]:
    """Follows links, but not back to a folder on the way here, as Arrow's own listing would."""
    for entry in list(os.scandir(real_folders[-1])):
        target = real(entry.path) if entry.is_symlink() else entry.path
        if not os.path.isdir(target):
            yield join(inner, entry.name), None if os.path.islink(target) else _local_stamp(target)
        elif not any(join(folder, "").startswith(join(target, "")) for folder in real_folders):
            yield from _local_stamps(join(inner, entry.name), (*real_folders, target))


def open_input(path: str) -> pa.NativeFile:
    """Opens a file for random access, without decompressing it."""
    system, inner = _locate(path)
    return system.open_input_file(inner)


def read(path: str) -> bytes:
    """Returns all of a file's bytes."""
    with open_input(path) as file:
        return bytes(file.read())


def checksum(path: str) -> int:
    """Returns a file's CRC-32C."""
    total = 0
    with open_input(path) as file:
        while data := file.read(_COPY_BYTES):
            total = google_crc32c.extend(total, data)
    return total


def read_text(path: str) -> str:
    """Reads a small UTF-8 file that the user named."""
    if not is_file(path):
        raise Error(f"{path} does not exist.")
    try:
        return read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def make_folder(path: str) -> None:
    """Makes a folder and its parents, unless they are there."""
    if is_local(path):  # Object stores have no folders to make.
        os.makedirs(path, exist_ok=True)


def create(path: str) -> contextlib.AbstractContextManager[pa.NativeFile]:
    """Opens a file that appears whole, or not at all, however many attempts write it at once."""
    return create_in(parent(path), lambda: name(path))


@contextlib.contextmanager
def create_in(folder: str, final_name: Callable[[], str]) -> Iterator[pa.NativeFile]:
    """Like `create`, for a file whose name is known only once it is written."""
    make_folder(folder)
    # An object store shows an upload when it is closed, even on the way out of an error, so it needs the draft too.
    draft = join(folder, f".{uuid.uuid4().hex}.draft")
    system, inner = _locate(draft)
    try:
        with system.open_output_stream(inner, compression=None) as file:
            yield file
        move(draft, join(folder, final_name()))
    except BaseException:
        delete(draft)
        raise


def write(path: str, data: bytes | str | pa.Buffer) -> None:
    """Writes a whole file. Text is written as UTF-8."""
    with create(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def copy(source: str, target: str) -> None:
    """Copies a file, also from one file system to another."""
    with open_input(source) as reader, create(target) as writer:
        while data := reader.read_buffer(_COPY_BYTES):
            writer.write(data)


def copy_tree(source: str, target: str) -> None:
    """Copies every file under a folder."""
    for path in walk(source):
        copy(join(source, path), join(target, path))


def move(source: str, target: str) -> None:
    """Moves a file within one file system, and makes the target's folder."""
    make_folder(parent(target))
    system, inner = _locate(source)
    system.move(inner, _locate(target)[1])


def delete(path: str) -> None:
    """Deletes a file, if it is there."""
    system, inner = _locate(path)
    with contextlib.suppress(FileNotFoundError):
        system.delete_file(inner)


def delete_tree(folder: str) -> None:
    """Deletes a folder and all that it holds, if it is there."""
    if is_folder(folder):
        system, inner = _locate(folder)
        system.delete_dir(inner)
