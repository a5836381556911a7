"""Cuts the source into tasks of about equal size: many small files, or a stretch of a large one."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from beam_pipeline.sources.base import File, Part
from beam_pipeline.sources.reader import Reader, ReadLog

_TASKS, _SMALLEST, _LARGEST = 16, 2 << 20, 64 << 20
_ENCODING_COST = 8  # A pretrained encoder makes each row slow, so more workers should share them.
_OPENING_BYTES = 32 << 10  # Opening a file takes about as long as reading this much.


@dataclass(frozen=True)
class Task:
    """What one worker reads at a go. It is the element of both Beam jobs."""

    parts: tuple[Part, ...]
    limit: int | None = None
    """The most rows to read."""
    number: int = 0
    """Its place among the tasks that start in the same file."""

    @property
    def name(self) -> str:
        """Sorts in the order of the source. A runner may run a task twice, so it depends on the task alone."""
        return f"{self.parts[0].file.index:06d}-{self.number:06d}"

    @functools.cached_property
    def files(self) -> dict[int, File]:
        return {part.file.index: part.file for part in self.parts}

    @property
    def split(self) -> str | None:
        """The split of all its rows, where the source names the splits."""
        return self.parts[0].file.split

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def blocks(self, reader: Reader, log: ReadLog) -> Iterator[pa.Table]:
        left = self.limit
        for block in reader.blocks(self.parts, log):
            yield block[:left]
            if left is not None and (left := left - len(block)) <= 0:
                for file in self.files.values():
                    file.check_unchanged()
                return


def task_bytes(sources: Sequence[File], encodes: bool = False) -> int:
    """Returns the size of task that keeps workers busy on a small source, and shards large on a big one."""
    size = min(_LARGEST, max(_SMALLEST, -(-sum(map(_cost, map(Part, sources))) // _TASKS)))
    return size // _ENCODING_COST if encodes else size


def _cost(part: Part) -> int:
    return part.size + (_OPENING_BYTES if part.end is None else 0)


def batched(parts: Iterable[Part], size: int) -> Iterator[Task]:
    """Joins parts that follow each other, and belong to one split, into tasks."""
    pending: list[Part] = []
    total = 0
    for part in parts:
        last = pending[-1].file if pending else part.file
        if pending and (
            total + _cost(part) // 2 > size or last.split != part.file.split or last.index < part.file.index - 1
        ):
            yield Task(tuple(pending))
            pending, total = [], 0
        pending.append(part)
        total += _cost(part)
    if pending:
        yield Task(tuple(pending))


def limited(sources: Sequence[File], limit: int) -> list[Task]:
    """Returns tasks that read the first rows, shared among the source's own splits by their size."""
    groups: dict[str | None, list[File]] = {}
    for file in sources:
        groups.setdefault(file.split, []).append(file)
    total = max(1, sum(file.size for file in sources))
    shares = {split: max(1, limit * sum(file.size for file in group) // total) for split, group in groups.items()}
    main = "train" if "train" in shares else None
    shares[main] = max(1, shares[main] + limit - sum(shares.values()))
    return [Task(tuple(map(Part, group)), shares[split]) for split, group in groups.items()]
