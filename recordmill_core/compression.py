"""Undoes a file's compression, which its first bytes name."""

import io
import lzma
import re
from typing import Any

import pyarrow as pa

from recordmill_core import limits
from recordmill_core.errors import Error

HEAD_BYTES = 10
_CODECS = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
}
DAMAGE = (lzma.LZMAError, EOFError)
"""What a damaged stream raises, beside Arrow's errors."""


def codec_of(head: bytes) -> str | None:
    """Takes a file's first HEAD_BYTES, or more."""
    return next((codec for codec, magic in _CODECS.items() if re.match(magic, head)), None)


def undone(stream: pa.NativeFile, head: bytes) -> pa.NativeFile:
    """Returns the stream's bytes as they were before they were compressed, if they were."""
    if (codec := codec_of(head)) is None:
        return stream
    return pa.PythonFile(lzma.LZMAFile(stream), "r") if codec == "xz" else pa.CompressedInputStream(stream, codec)


def check_unpacked(title: object, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuses a file that grows beyond any real one."""
    if unpacked_bytes > max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * packed_bytes):
        raise Error(
            f"{title} unpacks to over {limits.UNPACKED_BYTES >> 20:,} MiB and {limits.UNPACKED_RATIO:,} times "
            "its size, the limit. If it is sound, unpack it first."
        )


class Bounded(io.RawIOBase):
    """Reads an unpacked stream, as far as the limit."""

    def __init__(self, stream: pa.NativeFile, title: object, packed_bytes: int) -> None:
        self._stream, self._title, self._packed_bytes, self._position = stream, title, packed_bytes, 0

    def readable(self) -> bool:
        return True

    def read(self, size: Any = -1) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        check_unpacked(self._title, self._packed_bytes, self._position)
        return bytes(data)
