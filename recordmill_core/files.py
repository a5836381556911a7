"""The one way to reach a path, local or remote.

Arrow's file systems serve the job and the trainer alike: they need neither Beam nor TensorFlow, and release the GIL.
"""

import contextlib
import os
import posixpath
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import google_crc32c
import pyarrow as pa
from pyarrow import fs

from recordmill_core import compression, stores, temporary, threads
from recordmill_core.errors import Error

PathLike: TypeAlias = str | os.PathLike[str]
_LOCAL = fs.LocalFileSystem()
_COPY_BYTES, _FETCHED_WHOLE_BYTES = 8 << 20, 2 << 20

join = posixpath.join
parent = posixpath.dirname
name = posixpath.basename


def resolve(path: PathLike, base: str = "") -> str:
    """Returns an absolute path or URI, reading a relative one from the folder `base`."""
    text = os.path.expanduser(os.fspath(path)).removeprefix("file://")
    if not stores.URI.fullmatch(text):
        text = join(base, text)
    if uri := stores.URI.fullmatch(text):
        return uri[1] + posixpath.normpath(uri[2] or "/").rstrip("/")
    return os.path.abspath(text)


def is_local(path: str) -> bool:
    """Tells a path on this machine from a URI."""
    return not stores.URI.fullmatch(path)


def relative(path: str, folder: str) -> str:
    """Returns a path without the folder that it lies in."""
    return path.removeprefix(folder.rstrip("/") + "/")


def _reaching(path: str) -> contextlib.AbstractContextManager[tuple[fs.FileSystem, str]]:
    return contextlib.nullcontext((_LOCAL, path)) if is_local(path) else stores.reaching(path)


def _info(path: str) -> fs.FileInfo:
    if path and path == stores.bucket_of(
        path
    ):  # To ask about a bucket takes a right that reading its objects does not.
        return fs.FileInfo(path, fs.FileType.Directory)
    with _reaching(path) as (system, inner):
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
    if is_local(folder) and not is_folder(folder):
        return {}
    with _reaching(folder) as (system, inner):
        infos = system.get_file_info(fs.FileSelector(inner, recursive=recursive, allow_not_found=True))
    return {relative(info.path, inner): info for info in sorted(infos, key=lambda info: info.path)}


def children(folder: str) -> list[str]:
    """Returns the names directly inside a folder. In a bucket, those of folders may be left out: see `subfolders`."""
    return list(_entries(folder, recursive=False))


def subfolders(folder: str) -> list[str]:
    """Returns the names of the folders directly inside a folder. In a bucket, that takes a listing of all below it."""
    entries = _entries(folder, recursive=not is_local(folder))
    return sorted({path.partition("/")[0] for path, info in entries.items() if "/" in path or not info.is_file})


def walk(folder: str, recursive: bool = True) -> dict[str, int]:
    """Returns the size of each file below a folder, by its path inside it."""
    return {path: info.size for path, info in _entries(folder, recursive).items() if info.is_file}


def sizes(folder: str, paths: Iterable[str]) -> dict[str, int]:
    """Returns the size of those of the paths inside a folder that are files. In a bucket, it lists their folders."""
    if is_local(folder):
        return {path: found for path in paths if (found := size(join(folder, path))) is not None}
    wanted = set(paths)
    parents = sorted(set(map(parent, wanted)))
    listings = threads.each(lambda inner: walk(join(folder, inner).rstrip("/"), recursive=False), parents, folder)
    listed = {
        join(inner, file): found
        for inner, listing in zip(parents, listings, strict=True)
        for file, found in listing.items()
    }
    return {path: found for path, found in listed.items() if path in wanted}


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


def open_input(path: str, known: Stamp | None = None) -> pa.NativeFile:
    """Opens a file for random access. In a bucket each read is a request, and a `known` stamp saves some more."""
    if is_local(path):
        return _LOCAL.open_input_file(path)
    ranges = None if known and known.size <= _FETCHED_WHOLE_BYTES else stores.open_ranges(path, known)
    return pa.PythonFile(ranges or stores.downloaded(path), "r")


def open_stream(path: str) -> pa.NativeFile:
    """Opens a file to be read from its start."""
    return open_input(path) if is_local(path) else pa.PythonFile(stores.open_stream(path), "r")


@contextlib.contextmanager
def open_unzipped(path: str) -> Iterator[pa.NativeFile]:
    """Like `open_stream`, but undoes compression. It goes by the first bytes, not by the name."""
    if is_local(path):
        stream = open_input(path)
        head = stream.read_at(compression.HEAD_BYTES, 0)
        stream.seek(0)
    else:
        stream = pa.PythonFile(download := stores.open_stream(path), "r")
        head = download.peek()
    with stream:
        yield compression.undone(stream, head)


def can_be_cut(path: str, known: Stamp | None = None) -> bool:
    """Tells whether a reader can start in the middle of what `open_unzipped` gives."""
    if not is_local(path) and stores.open_ranges(path, known) is None:
        return False
    with open_input(path, known) as file:
        return compression.codec_of(file.read(compression.HEAD_BYTES)) is None


def read(path: str) -> bytes:
    """Returns all of a file's bytes."""
    with open_input(path) if is_local(path) else stores.open_stream(path) as file:
        return bytes(file.read())


def checksum(path: str) -> int:
    """Returns a file's CRC-32C."""
    total = 0
    with open_stream(path) as file:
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
    if not is_local(folder):
        with tempfile.NamedTemporaryFile(dir=temporary.folder()) as spool:
            with _LOCAL.open_output_stream(spool.name, compression=None) as file:
                yield file
            stores.upload(spool.name, join(folder, final_name()))
        return
    make_folder(folder)
    draft = join(folder, f".{uuid.uuid4().hex}.draft")
    try:
        with _LOCAL.open_output_stream(draft, compression=None) as file:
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
    """Copies a file, also from one file system to another. Within a bucket, its bytes stay there."""
    if is_local(source) and not is_local(target):
        stores.upload(source, target)
    elif not is_local(source) and stores.bucket_of(source) == stores.bucket_of(target):
        with _reaching(source) as (system, inner_source), _reaching(target) as (_, inner_target):
            system.copy_file(inner_source, inner_target)
    else:
        with open_stream(source) as reader, create(target) as writer:
            while data := reader.read_buffer(_COPY_BYTES):
                writer.write(data)


def copy_tree(source: str, target: str) -> None:
    """Copies every file under a folder."""
    threads.each(lambda path: copy(join(source, path), join(target, path)), walk(source), source, target)


@contextlib.contextmanager
def built_locally(folder: str) -> Iterator[str]:
    """Gives a local path to write a folder's files at: the folder itself, or one whose files are then uploaded."""
    if is_local(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(dir=temporary.folder()) as local:
        yield local
        copy_tree(local, folder)


def move(source: str, target: str) -> None:
    """Moves a file out of a scratch folder. A bucket can only copy, so there the file goes when its folder does."""
    if not is_local(source):
        return copy(source, target)
    make_folder(parent(target))
    _LOCAL.move(source, target)


def delete(path: str) -> None:
    """Deletes a file, if it is there."""
    with contextlib.suppress(FileNotFoundError), _reaching(path) as (system, inner):
        system.delete_file(inner)


def delete_tree(folder: str) -> None:
    """Deletes a folder and all that it holds, if it is there."""
    if folder.startswith(("gs:", "gcs:")):  # Arrow's own way ends in an error, at a folder that was never an object.
        threads.each(delete, [join(folder, path) for path in walk(folder)], folder)
    elif is_folder(folder):
        with _reaching(folder) as (system, inner):
            system.delete_dir(inner)


def delete_if_empty(folder: str) -> None:
    """Deletes a folder that holds nothing. On S3, Arrow leaves an object in the place of one."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    elif not walk(folder):
        delete_tree(folder)
