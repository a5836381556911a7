"""Object stores, through Arrow's clients: reaching one, reading its objects, and telling its faults from the user's.

Programs reach it by way of `files`.
"""

import contextlib
import datetime
import errno
import functools
import io
import os
import re
import shutil
import sys
import tempfile
import threading
import urllib.parse
import urllib.request
from collections.abc import Hashable, Iterator
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from recordmill_core.errors import Denied, Error, StoreError

URI = re.compile(r"([a-z][a-z0-9+.-]*://[^/]*)(.*)", re.DOTALL)
EMULATOR = "STORAGE_EMULATOR_HOST"
_RETRY_TIME = datetime.timedelta(seconds=20)  # Arrow's own limit is 15 minutes.
_ATTEMPTS, _OPEN_OBJECTS = 6, 4096
_BUFFER_BYTES, _UPLOAD_BYTES = 1 << 20, 16 << 20


def bucket_of(path: str) -> str:
    """Returns a URI's scheme and bucket, and nothing for a local path."""
    return uri[1] if (uri := URI.fullmatch(path)) else ""


def _emulator() -> str:
    host = os.environ.get(EMULATOR, "").rstrip("/")
    return f"http://{host}" if host and "://" not in host else host


@functools.cache
def _connect(bucket: str, emulator: str) -> tuple[fs.FileSystem, str]:
    scheme, _, name = bucket.partition("://")
    if scheme in ("gs", "gcs"):
        address = urllib.parse.urlsplit(emulator)
        options = {"anonymous": True, "scheme": address.scheme, "endpoint_override": address.netloc} if emulator else {}
        return fs.GcsFileSystem(retry_time_limit=_RETRY_TIME, **options), name
    try:
        if scheme != "s3":
            return fs.FileSystem.from_uri(f"{bucket}/")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        place = {"endpoint_override": endpoint} if endpoint else {"region": fs.resolve_s3_region(name)}
        retries = fs.AwsStandardS3RetryStrategy(_ATTEMPTS)
        return fs.S3FileSystem(retry_strategy=retries, allow_delayed_open=True, request_timeout=60, **place), name
    except (pa.ArrowException, ImportError, ValueError) as error:
        raise Error(f"{bucket} is not a place that recordmill can reach: {error}") from None


@contextlib.contextmanager
def reaching(path: str) -> Iterator[tuple[fs.FileSystem, str]]:
    """Gives the client for a URI, and its path there. What fails for no fault of the path's is a StoreError."""
    bucket = bucket_of(path)
    try:
        client, root = _connect(bucket, _emulator())
        yield client, root.rstrip("/") + path.removeprefix(bucket)
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, FileNotFoundError) or "NO_SUCH_KEY" in str(error):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        if re.search("PERMISSION_DENIED|ACCESS_DENIED", str(error)):
            raise Denied(f"{path} cannot be reached with these credentials: {_reason(error)}") from None
        if os.strerror(errno.ENOSPC) in str(error):
            raise
        raise StoreError(f"{path} cannot be reached: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    """Leaves out the diagnostics that Google's client adds."""
    return str(error).rpartition("google::cloud::Status(")[2].partition(" error_info=")[0]


def upload(local_path: str, path: str) -> None:
    """Writes an object, whole or not at all: Arrow's streams show what they hold even on the way out of an error."""
    size, reason = os.path.getsize(local_path), "it does not keep what it is sent"
    with reaching(path) as (client, inner):
        systems = {"source_filesystem": fs.LocalFileSystem(), "destination_filesystem": client}
        # Arrow resumes an upload that was cut. If the store has lost track of it, it must start again.
        for _ in range(_ATTEMPTS):
            try:
                fs.copy_files(local_path, inner, chunk_size=_UPLOAD_BYTES, use_threads=False, **systems)
            except OSError as error:
                if not re.search("NOT_FOUND|NO_SUCH_BUCKET|DATA_LOSS|INTERNAL", str(error)):
                    raise
                reason = f"{_reason(error)}. Is there a bucket {bucket_of(path)}?"
            else:
                if client.get_file_info(inner).size == size:
                    return
    raise StoreError(f"{path} cannot be reached: {reason}")


class _Download(io.RawIOBase):
    """An object's bytes, in order."""

    def __init__(self, path: str) -> None:
        self._path, self._position, self.is_unchecked = path, 0, False
        with reaching(path) as (client, inner), self._past_false_checksum():
            self._stream = client.open_input_stream(inner, compression=None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reaching(self._path):
            with self._past_false_checksum():
                count = self._stream.readinto(buffer)
                self._position += count
                return int(count)
            return self.readinto(buffer)

    @contextlib.contextmanager
    def _past_false_checksum(self) -> Iterator[None]:
        """An emulator unzips an object without saying so, and Arrow then holds it to the zipped bytes' checksum."""
        try:
            yield
        except OSError as error:
            if "mismatched hashes" not in str(error) or not _emulator():
                raise
            bucket, _, name = self._path.partition("://")[2].partition("/")
            url = f"{_emulator()}/storage/v1/b/{bucket}/o/{urllib.parse.quote(name, safe='')}?alt=media"
            self._stream = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60)
            self.is_unchecked = True
            for start in range(0, self._position, _BUFFER_BYTES):
                self._stream.read(min(_BUFFER_BYTES, self._position - start))


def open_stream(path: str) -> io.BufferedReader:
    """Opens an object to be read from its start."""
    return io.BufferedReader(_Download(path), _BUFFER_BYTES)


class Ranges(io.RawIOBase):
    """Asks for just the bytes that are read. Arrow's own file fails at its end, and downloads ahead without bound."""

    def __init__(self, path: str, file: pa.NativeFile, start: int, end: int) -> None:
        self._path, self._file, self._position, self._end = path, file, start, end

    def between(self, start: int, end: int) -> "Ranges":
        """Returns a reader of some of the bytes, which costs no request, and which another thread may use."""
        return Ranges(self._path, self._file, start, min(end, self._end))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._end)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if (size := min(self._end if size < 0 else size, self._end - self._position)) <= 0:
            return b""
        with reaching(self._path):
            if len(data := self._file.read_at(size, self._position)) < size:
                raise OSError("its answer was cut short")
        self._position += size
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _open_ranges(path: str) -> Ranges | None:
    """Returns None for an object with `Content-Encoding: gzip`, which is sent unzipped, whatever the range."""
    with reaching(path) as (client, inner):
        file = client.open_input_file(inner)
        if isinstance(client, fs.GcsFileSystem):
            # To ask anything of the file starts a download of all of it, with the GIL held. If that fails, the file
            # just seems closed.
            if file.closed:
                if _Download(path).is_unchecked:
                    return None
                raise OSError("its download did not start")
            if file.metadata().get("Content-Encoding") == b"gzip":
                return None
            file.seek(max(0, file.size() - 1))  # Swaps that download for one of a single byte.
            file.read(2)
        return Ranges(path, file, 0, file.size())


class _Opened:
    """One version of an object, which threads open once between them: each opening costs three requests."""

    def __init__(self, path: str, version: Hashable) -> None:
        self._lock, self._open = threading.Lock(), functools.cache(lambda: _open_ranges(path))

    def ranges(self) -> Ranges | None:
        with self._lock:
            return self._open()


_opened, _opened_lock = functools.lru_cache(_OPEN_OBJECTS)(_Opened), threading.Lock()


def open_ranges(path: str, version: Hashable = None) -> Ranges | None:
    """Opens an object for random access, unless it is only served whole. A `version` lets calls share the opening."""
    if version is None:
        return _open_ranges(path)
    with _opened_lock:
        opened = _opened(path, (version, _emulator()))
    return (ranges := opened.ranges()) and ranges.between(0, sys.maxsize)


def downloaded(path: str) -> IO[bytes]:
    """Returns a copy of an object, in a file that goes when it is closed."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115  The caller closes it.
    with open_stream(path) as stream:
        shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy
