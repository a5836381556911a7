"""One data folder, or several that share a graph, as the trainer sees them."""

import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import POINT_TYPE, POINTS, RUNS, Manifest, SplitFiles

Folders = files.PathLike | Sequence[files.PathLike]
_EVAL_NAMES = ("eval", "val", "validation", "valid", "dev")


class Run(NamedTuple):
    """Records that follow each other in a shard."""

    path: str
    compression: str
    offset: int
    rows: int
    first_row: int
    """Its place in the split."""
    points_path: str
    """With `points_offset`, where its rows' points are, if they have groups."""
    points_offset: int


class DataFolders:
    """One data folder, or several that share a graph, read as one."""

    def __init__(self, folders: Folders) -> None:
        paths = [folders] if isinstance(folders, str | os.PathLike) else folders
        self.manifests = {path: Manifest.read(path) for path in map(files.resolve, paths)}
        self.folder, self.manifest = next(iter(self.manifests.items()))
        for folder, manifest in self.manifests.items():
            if manifest.graph != self.manifest.graph:
                raise Error(
                    f"{folder} and {self.folder} have different graphs, so their ids mean different things. "
                    f"Prepare one with --reuse-transform {self.folder}."
                )

    @functools.cached_property
    def code(self) -> Code:
        self.manifest.check_folder(self.folder, "code")
        return Code.read(self.folder)

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each."""
        rows: dict[str, int] = {}
        for manifest in self.manifests.values():
            for name, split in manifest.splits.items():
                rows[name] = rows.get(name, 0) + split.rows
        return rows

    @property
    def is_materialized(self) -> bool:
        return all(manifest.splits["train"].materialized for manifest in self.manifests.values())

    @property
    def fingerprint(self) -> str:
        """Equal for the same rows under the same graph, wherever they are."""
        # A shard's name holds a digest of its rows. In format 1 it does not, so there the job must stand for them.
        shards = [
            [manifest.format_version == 1 and manifest.job, *(split.files for split in manifest.splits.values())]
            for manifest in self.manifests.values()
        ]
        points = [
            manifest.checksums[path] for manifest in self.manifests.values() for path in manifest.splits["train"].points
        ]
        return hashlib.sha256(json.dumps([self.manifest.graph, self.splits, shards, points]).encode()).hexdigest()

    @property
    def eval_split(self) -> str | None:
        """The split that decides when to stop."""
        filled = {name.lower(): name for name, rows in sorted(self.splits.items()) if rows}
        return next((filled[name] for name in _EVAL_NAMES if name in filled), None)

    @functools.cached_property
    def _rows_by_point(self) -> np.ndarray | None:
        """How many training rows lie at each point, if rows have groups."""
        if not all(manifest.splits["train"].points for manifest in self.manifests.values()):
            return None
        counts = np.zeros(POINTS, np.int64)
        for folder, manifest in self.manifests.items():
            for path in manifest.check_files(folder, manifest.splits["train"].points):
                counts += np.bincount(np.frombuffer(files.read(path), POINT_TYPE), minlength=POINTS)
        return counts

    def point_after(self, share: float) -> float:
        """Returns the point below which lies about this share of train: at least one group, but never all of them."""
        if self._rows_by_point is None:
            return share
        taken = np.flatnonzero(self._rows_by_point)
        count = int(np.searchsorted(self._rows_by_point[taken].cumsum(), share * self.splits["train"])) + 1
        return float(taken[min(count, len(taken) - 1)] / POINTS) if len(taken) > 1 else 0

    def record_bytes(self, split: str) -> float:
        """Returns the mean size of a stored row."""
        held = [manifest for manifest in self.manifests.values() if split in manifest.splits]
        size = sum(manifest.inventory[path] for manifest in held for path in manifest.splits[split].files)
        return max(1, size / max(1, self.splits[split]))

    def runs(self, split: str, materialized: bool = False) -> list[Run]:
        """Returns a split's runs in order, once every shard is known to have the size that it was written with."""
        if split not in self.splits:
            self.manifest.split(split)
        runs: list[Run] = []
        for folder, manifest in self.manifests.items():
            if split in manifest.splits:
                runs += _runs_in(folder, manifest, manifest.splits[split], materialized)
        firsts = itertools.accumulate((run.rows for run in runs), initial=0)
        has_groups = all(run.points_path for run in runs)
        return [
            run._replace(first_row=first, points_path=run.points_path if has_groups else "")
            for run, first in zip(runs, firsts, strict=False)
        ]


def _runs_in(folder: str, manifest: Manifest, split: SplitFiles, materialized: bool) -> Iterator[Run]:
    paths, index = split.materialized if materialized else split.files, manifest.read_json(folder, RUNS)
    # A task writes one file of points, and no run spans two tasks.
    points = iter(split.points)
    points_path, points_offset = next(points, ""), 0
    for path, full_path in zip(paths, manifest.check_files(folder, paths), strict=True):
        for offset, rows in index[path]:
            compression = (manifest.compression or "").upper()
            yield Run(
                full_path, compression, offset, rows, 0, points_path and files.join(folder, points_path), points_offset
            )
            points_offset += rows * POINT_TYPE.itemsize
            if points_offset == manifest.inventory.get(points_path):
                points_path, points_offset = next(points, ""), 0
