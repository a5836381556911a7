"""One data folder, or several of one line of graphs, as the trainer sees them."""

import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import BASELINE, POINT_TYPE, POINTS, RUNS, Manifest

Folders = files.PathLike | Sequence[files.PathLike]
_EVAL_NAMES = ("eval", "val", "validation", "valid", "dev")
# To open a shard in a bucket for reading by ranges wastes a few megabytes, so small shards are fetched whole.
_SMALL_SHARD_BYTES, _SMALL_SPLIT_BYTES, _ENOUGH_TO_MIX = 32 << 20, 128 << 20, 64
_TOKENS_A_WORD = 2
_Access = Literal["runs", "shards", "copy"]


UNREADABLE = " cannot be read whole. It is damaged, or its data folder has been replaced since it was opened."


class Run(NamedTuple):
    """Records that follow each other in a shard."""

    path: str
    compression: str
    offset: int
    end: int
    """With `offset`, its bytes in the file."""
    is_shard: bool
    """Whether those are all of the file."""
    rows: int
    first_row: int
    """Its place in the split."""
    points_path: str
    """With `points_offset`, where its rows' points are, if they have groups."""
    points_offset: int


class DataFolders:
    """One data folder, or several of one line, read as one under the newest graph."""

    def __init__(self, folders: Folders) -> None:
        paths = [folders] if isinstance(folders, str | os.PathLike) else folders
        self.manifests = {path: Manifest.read(path) for path in map(files.resolve, paths)}
        if not self.manifests:
            raise Error("no data folder is given.")
        self.folder, self.manifest = max(self.manifests.items(), key=lambda pair: len(pair[1].ancestors))
        self._runs: dict[tuple[str, bool, bool], list[Run]] = {}
        for folder, manifest in self.manifests.items():
            if manifest.graph not in self.manifest.line:
                raise Error(
                    f"{folder} and {self.folder} have different graphs, so their ids mean different things. "
                    f"Prepare the first with --reuse-transform or --extend-transform {self.folder}."
                )

    def fine_tune(self) -> None:
        """From now on, gives the encoders' inputs in place of their vectors."""
        tensors = dict(self.manifest.tensors)
        for name, encoding in self.manifest.encodings.items():
            if not encoding.picturing:  # An accelerator computes the padding too, so there must be little.
                tokens = min(encoding.input_shape[0], _TOKENS_A_WORD * tensors[tensors[name].feature].shape[0])
                encoding = encoding.model_copy(update={"input_shape": (tokens,)})
            dtype, shape = "float32" if encoding.picturing else "int64", list(encoding.input_shape)
            changes = {"role": "encoder_input", "dtype": dtype, "shape": shape, "encoding": encoding}
            tensors[name] = tensors[name].model_copy(update=changes)
        self.manifest = self.manifest.model_copy(update={"tensors": tensors})

    @property
    def tuned(self) -> list[str]:
        """The tensors whose encoders are being trained."""
        return [name for name, tensor in self.manifest.tensors.items() if tensor.role == "encoder_input"]

    @functools.cached_property
    def code(self) -> Code:
        return Code.read(self.manifest, self.folder)

    @property
    def baselines(self) -> list[object]:
        """What `check` needs of the training rows, from each folder that has it."""
        held = {folder: manifest for folder, manifest in self.manifests.items() if BASELINE in manifest.inventory}
        return [baseline for folder, manifest in held.items() for baseline in manifest.read_json(folder, BASELINE)]

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each."""
        rows: dict[str, int] = {}
        for manifest in self.manifests.values():
            for name, split in manifest.splits.items():
                rows[name] = rows.get(name, 0) + split.rows
        return rows

    @property
    def untrained(self) -> dict[str, set[int]]:
        """For each label, the ids of the classes that no training row has."""
        untrained = {name: set(range(target.width)) for name, target in self.manifest.targets.items()}
        for manifest, (name, ids) in itertools.product(self.manifests.values(), untrained.items()):
            ids -= set(range(manifest.targets[name].width)) - set(manifest.untrained.get(name, ()))
        return untrained

    @property
    def mean_weight(self) -> float:
        """Of a training row."""
        trains = [manifest.splits["train"] for manifest in self.manifests.values()]
        return sum(train.weight or train.rows for train in trains) / self.splits["train"]

    @property
    def is_materialized(self) -> bool:
        manifests = self.manifests.values()
        return not self.tuned and all(
            manifest.splits["train"].materialized and manifest.graph == self.manifest.graph for manifest in manifests
        )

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
        is_weighted = self.manifest.weight_tensor is not None
        splits = [pair for manifest in self.manifests.values() for pair in manifest.splits.items()]
        names = sorted(name for name, split in splits if (split.weight if is_weighted else split.rows))
        filled = {name.lower(): name for name in names}
        return next((filled[name] for name in _EVAL_NAMES if name in filled), None)

    @functools.cached_property
    def _rows_by_point(self) -> np.ndarray | None:
        """How many training rows lie at each point, if rows have groups."""
        if not all(manifest.splits["train"].points for manifest in self.manifests.values()):
            return None
        counts = np.zeros(POINTS, np.int64)
        for folder, manifest in self.manifests.items():
            for path in manifest.local_files(folder, manifest.splits["train"].points):
                counts += np.bincount(np.frombuffer(files.read(path), POINT_TYPE), minlength=POINTS)
        return counts

    def point_after(self, share: float) -> float:
        """Returns the point below which lies about this share of train: at least one group, but never all of them."""
        if self._rows_by_point is None:
            return share
        taken = np.flatnonzero(self._rows_by_point)
        count = int(np.searchsorted(self._rows_by_point[taken].cumsum(), share * self.splits["train"])) + 1
        return float(taken[min(count, len(taken) - 1)] / POINTS) if len(taken) > 1 else 0

    def check_split(self, split: str) -> None:
        if split not in self.splits:
            self.manifest.split(split)

    def record_bytes(self, split: str) -> float:
        """Returns the mean size of a stored row."""
        held = [manifest for manifest in self.manifests.values() if split in manifest.splits]
        size = sum(manifest.inventory[path] for manifest in held for path in manifest.splits[split].files)
        return max(1, size / max(1, self.splits[split]))

    def runs(self, split: str, materialized: bool = False, with_points: bool = False) -> list[Run]:
        """Returns a split's runs in order, once every shard is known to have the size that it was written with."""
        if (key := (split, materialized, with_points)) not in self._runs:
            self._runs[key] = self._list_runs(*key)
        return self._runs[key]

    def _list_runs(self, split: str, materialized: bool, with_points: bool) -> list[Run]:
        held = {folder: manifest for folder, manifest in self.manifests.items() if split in manifest.splits}
        shards = {
            folder: manifest.splits[split].materialized if materialized else manifest.splits[split].files
            for folder, manifest in held.items()
        }
        sizes = [held[folder].inventory[path] for folder in held for path in shards[folder]]
        access = "runs" if all(map(files.is_local, held)) else _remote_access(sizes)
        runs: list[Run] = []
        for folder, manifest in held.items():
            points = manifest.splits[split].points if with_points else []
            runs += _runs_in(folder, manifest, shards[folder], points, access)
        firsts = itertools.accumulate((run.rows for run in runs), initial=0)
        has_groups = all(run.points_path for run in runs)
        return [
            run._replace(first_row=first, points_path=run.points_path if has_groups else "")
            for run, first in zip(runs, firsts, strict=False)
        ]


def describe(out: Folders) -> Manifest:
    """Returns a data folder's manifest, which has the sizes and the classes that a model needs.

    Args:
        out: A data folder. Of several, the one with the newest graph is described.

    Returns:
        The manifest: `tensors[name].shape`, `.dtype` and `.ids`; `targets[label].classes`; `rows`, `splits`, `notes`.

    Raises:
        Error: The folder is not a whole data folder.

    Example:
        >>> manifest = recordmill.describe("data")
        >>> keras.layers.Embedding(manifest.tensors["plan"].ids, 8)
    """
    return DataFolders(out).manifest


def _remote_access(sizes: Sequence[int]) -> _Access:
    """Chooses, by the shards' sizes, to stream runs or whole shards; or to copy them to disk, once for all epochs."""
    if sum(sizes) <= _SMALL_SPLIT_BYTES:
        return "copy"
    if sum(sizes) >= len(sizes) * _SMALL_SHARD_BYTES:
        return "runs"
    return "shards" if len(sizes) >= _ENOUGH_TO_MIX else "copy"


def _runs_in(folder: str, manifest: Manifest, shards: list[str], points: list[str], access: _Access) -> Iterator[Run]:
    index, compression = manifest.read_json(folder, RUNS), (manifest.compression or "").upper()
    full_paths = manifest.local_files(folder, shards) if access == "copy" else manifest.check_files(folder, shards)
    # A task writes one file of points, and no run spans two tasks.
    points_files = zip(manifest.local_files(folder, points), map(manifest.inventory.get, points), strict=True)
    (points_path, points_size), points_offset = next(points_files, ("", 0)), 0
    for path, full_path in zip(shards, full_paths, strict=True):
        runs = [(0, sum(rows for _, rows in index[path]))] if access == "shards" else index[path]
        ends = [*(offset for offset, _ in runs[1:]), manifest.inventory[path]]
        for (offset, rows), end in zip(runs, ends, strict=True):
            yield Run(full_path, compression, offset, end, len(runs) == 1, rows, 0, points_path, points_offset)
            points_offset += rows * POINT_TYPE.itemsize
            if points_offset == points_size:
                (points_path, points_size), points_offset = next(points_files, ("", 0)), 0
