"""One data folder, or several that share a graph, as the trainer sees them."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from beam_pipeline import files
from beam_pipeline.errors import Error
from beam_pipeline.folder.code import Code
from beam_pipeline.folder.manifest import RUNS, Manifest

Folders = files.PathLike | Sequence[files.PathLike]


class Run(NamedTuple):
    """Records that follow each other in a shard."""

    path: str
    compression: str
    offset: int
    rows: int


class Data:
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
        sizes = [[(path, own.inventory[path]) for path in own.splits["train"].files] for own in self.manifests.values()]
        return hashlib.sha256(json.dumps([self.manifest.graph, self.splits, sizes]).encode()).hexdigest()

    def record_bytes(self, split: str) -> float:
        """Returns the mean size of a stored row."""
        held = [own for own in self.manifests.values() if split in own.splits]
        size = sum(own.inventory[path] for own in held for path in own.splits[split].files)
        return max(1, size / max(1, self.splits[split]))

    def runs(self, split: str, materialized: bool = False) -> list[Run]:
        """Returns a split's runs in order, once every shard is known to have the size that it was written with."""
        if split not in self.splits:
            self.manifest.split(split)
        runs = []
        for folder, manifest in self.manifests.items():
            if own := manifest.splits.get(split):
                paths = own.materialized if materialized else own.files
                index = json.loads(files.read(*manifest.check_files(folder, [RUNS])))
                for path, full in zip(paths, manifest.check_files(folder, paths), strict=True):
                    runs += [Run(full, (manifest.compression or "").upper(), *run) for run in index[path]]
        return runs
