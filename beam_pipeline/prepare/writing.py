"""The main step of `prepare`: one task's rows, from the source's bytes to shards, rejects and statistics."""

import collections
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis.counting import Dealt, TokenCounting
from beam_pipeline.analysis.observing import BlockObserver
from beam_pipeline.kinds.measures import Counts
from beam_pipeline.prepare.census import census_of
from beam_pipeline.prepare.checks import ROW_FILES, RowChecks, rejected_classes
from beam_pipeline.prepare.encoding import encoded_columns
from beam_pipeline.prepare.shards import Sharding, ShardWriter
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.rejects import rejects_of, stop_if_sample_contradicted
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources import whole_files
from beam_pipeline.sources.base import FILE, RECORD_HASH, ROW_HASH, File
from beam_pipeline.sources.tasks import Task
from beam_pipeline.spec.strata import Cuts, Dealer
from recordmill_core import arrays, files, progress, records
from recordmill_core.folder.manifest import POINT_TYPE
from recordmill_core.folder.staging import Staging
from recordmill_core.hashing import hash_strings, mix
from recordmill_core.names import plain_names

_MEASURED_BYTES = 96 << 20


@dataclass(frozen=True)
class Writing:
    """What a worker needs in order to write a task's rows."""

    layout: Layout
    staging: Staging
    sharding: Sharding
    checks: RowChecks
    tokens: TokenCounting | None
    """None where a graph is reused, so that only the labels are measured."""


def write_task(task: Task, writing: Writing, cuts: Cuts | None = None) -> Iterator[Dealt | Tally]:
    """Writes a task's rows into the staging folder. Yields its counts of tokens as it goes, and then what it did."""
    with writing.staging.guard(), naming_spec_key(writing.layout.spec), contextlib.ExitStack() as open_files:
        writer = _TaskWriter(task, writing, cuts, open_files)
        yield from writer.run()
    yield writer.tally


def _split_folder(name: str) -> str:
    """Returns a safe folder name that no other split has, though no task knows the others."""
    plain = plain_names([name])[name]
    return plain if plain == name.lower() else f"{plain}-{int(hash_strings(pa.array([name]))[0]) >> 32:08x}"


def _counted_under(file: File) -> str:
    """A file with no good row stops the job. Files that are each one row are counted as one, so that they do not."""
    return ROW_FILES if file.format == whole_files.FORMAT else str(file)


class _TaskWriter:
    def __init__(self, task: Task, writing: Writing, cuts: Cuts | None, open_files: contextlib.ExitStack) -> None:
        self.task, self.open_files, self.tally = task, open_files, Tally()
        self.layout, self.staging, self.sharding = writing.layout, writing.staging, writing.sharding
        self.checks, self.tokens, self.spec = writing.checks, writing.tokens, writing.layout.spec
        self.kinds, self.dealer = self.spec.fields, Dealer(self.spec.splitter, cuts, task.name)
        self.shard_writers: dict[str, ShardWriter] = {}
        self.other_files: dict[str, pa.NativeFile] = {}
        # Counting costs less in one go than block by block, so values wait here, by split and field.
        self.unmeasured: dict[tuple[str, str], list[pa.Array]] = collections.defaultdict(list)
        self.unmeasured_bytes = self.measurings = 0

    def run(self) -> Iterator[Dealt]:
        blocks = self.task.blocks(self.layout.reader, self.tally.log)
        for rows in typed_blocks(blocks, self.layout, self.task.files):
            self.staging.check()
            stop_if_sample_contradicted(rows)
            self._account_for(rows)
            if rows.good.any():
                self._write(rows)
            if self.unmeasured_bytes > _MEASURED_BYTES:
                yield from self._measure()
            progress.advance(self.staging.id, rows=len(rows.block))
        yield from self._measure()
        self.checks.check_task(self.tally, self.task)
        for split, writer in self.shard_writers.items():
            self.tally.split(split).shards = writer.shards
            self.tally.split(split).statistics.sample.compact()
        progress.advance(self.staging.id, work=self.task.size)

    def _append(self, path: str, data: bytes) -> None:
        if path not in self.other_files:
            self.other_files[path] = self.open_files.enter_context(files.create(self.staging.new(path)))
        self.other_files[path].write(data)

    def _account_for(self, rows: TypedRows) -> None:
        indices = arrays.numpy(rows.block[FILE])
        for file, count in zip(*np.unique(indices, return_counts=True), strict=True):
            self.tally.read[_counted_under(self.task.files[file])] += int(count)
        self.tally.rejected_classes += rejected_classes(rows, self.spec.labels)
        self.tally.filtered += int(rows.filtered.sum())
        if rejects := (rejected := rejects_of(rows)).values():
            self.tally.rejected.update(
                _counted_under(self.task.files[file]) for file in indices[list(rejected)].tolist()
            )
            for reject in rejects:
                self.tally.reasons.count(reject)
            lines = "".join(f"{json.dumps(reject)}\n" for reject in rejects)
            self._append(f"rejects/part-{self.task.name}.jsonl", lines.encode())

    def _members_by_split(self, rows: TypedRows) -> dict[str, np.ndarray]:
        """Returns the indices of the good rows that go to each split that gets any."""
        good = np.flatnonzero(rows.good)
        if self.task.split is not None:
            return {self.task.split: good}
        if self.spec.splitter.stratify is not None:
            names, which = self.spec.splitter.names, self.dealer.assign(census_of(rows))
        else:
            deciding = None if rows.split_values is None else rows.split_values.take(good)
            names, which = self.spec.splitter.assign(deciding, arrays.numpy(rows.block[RECORD_HASH])[good])
        for name in names:
            self.tally.split(name)  # Stops the job here if there are too many.
        return {name: members for index, name in enumerate(names) if len(members := good[which == index])}

    def _write(self, rows: TypedRows) -> None:
        members_by_split, fields = self._members_by_split(rows), rows.fields
        examples = records.examples({**rows.stored, **encoded_columns(rows, self.layout, self.staging)})
        observer = BlockObserver(
            rows.crossed | rows.columns, self.spec.crossed | self.kinds, arrays.numpy(rows.block[ROW_HASH])
        )
        for split, members in members_by_split.items():
            if split not in self.shard_writers:
                stem = files.join("records", _split_folder(split), f"part-{self.task.name}")
                self.shard_writers[split] = self.open_files.enter_context(ShardWriter(self.sharding, stem))
            for framed in examples.in_slices(members):
                self.shard_writers[split].write(framed)
            observer.add_to(self.tally.split(split).statistics, members)
            if rows.weights:
                self.tally.split(split).statistics.weight += float(arrays.numpy(rows.weights.values)[members].sum())
            self._hold_to_measure(split, fields, pa.array(members))
        if "train" in members_by_split:
            self._write_points(rows, members_by_split["train"])

    def _write_points(self, rows: TypedRows, members: np.ndarray) -> None:
        """Notes which rows belong together, so that the trainer can hold some out without parting them."""
        if self.spec.splitter.key is not None and rows.split_values is not None:
            groups = hash_strings(rows.split_values.take(members))
        elif self.spec.source.explode:
            groups = arrays.numpy(rows.block[RECORD_HASH])[members]
        else:
            return
        path = f"points/part-{self.task.name}"
        self.tally.split("train").points = [path]
        self._append(path, mix(groups).astype(POINT_TYPE).tobytes())

    def _hold_to_measure(self, split: str, fields: dict[str, pa.Array], members: pa.Array) -> None:
        for name in fields if split == "train" and self.tokens else self.spec.labels:
            values = arrays.take(fields[name], members)
            self.unmeasured[split, name].append(values)
            self.unmeasured_bytes += values.get_total_buffer_size()

    def _measure(self) -> list[Dealt]:
        counts: dict[str, Counts] = {}
        while self.unmeasured:
            (split, name), chunks = self.unmeasured.popitem()
            measure = self.kinds[name].measure(pa.chunked_array(chunks))
            self.tally.split(split).statistics.measures[name].add(measure)
            if measure.tokens:
                counts[name] = measure.tokens
        self.unmeasured_bytes = 0
        self.tally.check_class_limit()
        self.measurings += 1
        return self.tokens.dealt(counts, f"{self.task.name}-{self.measurings}") if counts and self.tokens else []
