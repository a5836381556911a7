"""Writes framed records into shards, and notes where each run of them starts."""

import contextlib
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import google_crc32c
import numpy as np
import pyarrow as pa

from recordmill_core import arrays, files, records

_SHARD_BYTES = 128 << 20
_RUNS, _SHORTEST_RUN, _LONGEST_RUN = 512, 16 << 10, 4 << 20
_RUNS_PER_GZIP_SHARD = 16
_FEWEST_RUN_ROWS = 16


@dataclass
class Shard:
    """A TFRecord file that a task wrote."""

    stem: str
    suffix: str
    runs: list[tuple[int, int]] = field(default_factory=list)
    """The byte offset and the number of rows of each."""
    size: int = 0
    """Of the file."""
    digest: int = 0
    """A checksum of its records' checksums."""

    @property
    def path(self) -> str:
        """Inside the data folder. Other rows get another name, so no reader can take them for these."""
        return f"{self.stem}-{self.digest:08x}{self.suffix}"

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.runs)


class Sharding(NamedTuple):
    """Where a job's shards go, and what decides their size and compression."""

    root: str
    source_bytes: int
    compression: Literal["gzip"] | None

    @property
    def run_bytes(self) -> int:
        return min(_LONGEST_RUN, max(_SHORTEST_RUN, self.source_bytes // _RUNS))

    @property
    def shard_bytes(self) -> int:
        # A gzip file can only be read from its start, so there the shards must be many enough to mix.
        return _RUNS_PER_GZIP_SHARD * self.run_bytes if self.compression else _SHARD_BYTES


class ShardWriter(contextlib.ExitStack):
    """The shards of one split from one task. A shard appears whole, when it is closed."""

    def __init__(self, sharding: Sharding, stem: str) -> None:
        super().__init__()
        self._sharding, self._stem, self._size = sharding, stem, 0
        self._file: pa.NativeFile | None = None
        self.shards: list[Shard] = []

    def __enter__(self) -> Self:
        return self

    def write(self, framed: pa.Array) -> None:
        while len(framed):
            if self._file is None or self._size >= self._sharding.shard_bytes:
                self._file = self._open()
            data, offsets = arrays.unpack(framed)
            count = min(len(framed), int(np.searchsorted(offsets, self._sharding.shard_bytes - self._size)))
            self._note_runs(offsets[: count + 1])
            piece = pa.py_buffer(data[: offsets[count]])
            # Arrow's own gzip stream has no level, and its default is three times as slow for a little less size.
            written = pa.Codec("gzip", 1).compress(piece) if self._sharding.compression else piece
            shard = self.shards[-1]
            shard.size += self._file.write(written)
            shard.digest = google_crc32c.extend(shard.digest, records.tails_of(data, offsets[: count + 1]).tobytes())
            self._size, framed = self._size + len(piece), framed[count:]

    def _open(self) -> pa.NativeFile:
        self.close()
        suffix = ".tfrecord.gz" if self._sharding.compression else ".tfrecord"
        self.shards.append(shard := Shard(f"{self._stem}-{len(self.shards):04d}", suffix))
        self._size = 0
        folder = files.parent(files.join(self._sharding.root, self._stem))
        return self.enter_context(files.create_in(folder, lambda: files.name(shard.path)))

    def _note_runs(self, offsets: np.ndarray) -> None:
        runs, count, run_bytes = self.shards[-1].runs, len(offsets) - 1, self._sharding.run_bytes
        step = count if self._sharding.compression else max(_FEWEST_RUN_ROWS, run_bytes * count // int(offsets[-1]))
        for first in range(0, count, step):
            start, rows = self._size + int(offsets[first]), min(step, count - first)
            if runs and (self._sharding.compression or start - runs[-1][0] < run_bytes // 2):
                runs[-1] = (runs[-1][0], runs[-1][1] + rows)
            else:
                runs.append((start, rows))
