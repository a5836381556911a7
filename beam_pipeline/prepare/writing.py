"""The main step of `prepare`: one task's rows, from the source's bytes to shards, rejects and measures."""

import collections
import contextlib
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_pipeline.analysis import counting
from beam_pipeline.kinds.measures import Counts
from beam_pipeline.prepare.lost_classes import rejected_classes
from beam_pipeline.prepare.shards import Sharding, ShardWriter
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.rows.inference import placing_columns
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.rejects import rejects_of, stop_if_sample_misled
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources.base import FILE, PLACE, RECORD
from beam_pipeline.sources.tasks import Task
from recordmill_core import arrays, files, progress, records
from recordmill_core.folder.manifest import POINT_TYPE
from recordmill_core.folder.staging import Staging
from recordmill_core.hashing import hash_strings, mix
from recordmill_core.names import plain_names

_MEASURED_BYTES = 96 << 20
_SURE_ROWS = 1000


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to know of a `prepare` job."""

    layout: Layout
    staging: Staging
    sharding: Sharding
    buckets: int
    required: tuple[str, ...]
    """The columns that some record must have."""
    materialize: bool = False
    is_sized: bool = True
    """Whether the size of the source is known, not assumed."""
    reused: str | None = None
    """The data folder whose graph is used, instead of a new one."""
    notes: tuple[str, ...] = ()
    """What the summary must say of the launch."""
    recipe: str = ""

    @property
    def analysis_folder(self) -> str:
        return self.staging.temp("analysis")

    @property
    def counted(self) -> dict[str, tuple[int, int]]:
        """The features whose vocabularies are learned, with their limits. A feature's place here is its slot."""
        return {name: kind.counting for name, kind in self.layout.spec.features.items() if kind.counting}


def split_folder(name: str) -> str:
    """Returns a safe folder name that no other split has, though no task knows the others."""
    plain = plain_names([name])[name]
    return plain if plain == name.lower() else f"{plain}-{int(hash_strings(pa.array([name]))[0]) >> 32:08x}"


def mill(task: Task, plan: Plan) -> Tally:
    with plan.staging.guard(), placing_columns(plan.layout.spec), contextlib.ExitStack() as stack:
        return _Mill(task, plan, stack).run()


class _Mill:
    def __init__(self, task: Task, plan: Plan, stack: contextlib.ExitStack) -> None:
        self.task, self.plan, self.stack, self.tally = task, plan, stack, Tally()
        self.kinds = plan.layout.spec.fields
        self.writers: dict[str, ShardWriter] = {}
        self.rejects: pa.NativeFile | None = None
        self.points: pa.NativeFile | None = None
        # Counting costs less in one go than block by block, so values wait here, by split and field.
        self.waiting: dict[tuple[str, str], list[pa.Array]] = collections.defaultdict(list)
        self.waiting_bytes = 0

    def run(self) -> Tally:
        layout = self.plan.layout
        for rows in typed_blocks(self.task.blocks(layout.reader, self.tally.log), layout, self.task.files):
            self.plan.staging.check()
            self._account(rows)
            self._write(rows)
            if self.waiting_bytes > _MEASURED_BYTES:
                self._measure()
            progress.advance(self.plan.staging.id, rows=len(rows.block))
        self._measure()
        self._fail_early()
        for name, writer in self.writers.items():
            self.tally.splits[name].shards = writer.shards
            self.tally.splits[name].sample.compact()
        progress.advance(self.plan.staging.id, work=self.task.size)
        return self.tally

    def _account(self, rows: TypedRows) -> None:
        stop_if_sample_misled(rows)
        for file, count in zip(*np.unique(arrays.numpy(rows.block[FILE]), return_counts=True), strict=True):
            self.tally.read[str(self.task.files[file])] += int(count)
        self.tally.rejected_classes += rejected_classes(rows, self.plan.layout.spec.labels)
        self.tally.filtered += int(rows.filtered.sum())
        if rejects := [reject for _, reject in rejects_of(rows)]:
            for reject in rejects:
                self.tally.rejected[reject["file"]] += 1
                self.tally.reasons.count(reject)
            if self.rejects is None:
                path = self.plan.staging.new("rejects", f"part-{self.task.name}.jsonl")
                self.rejects = self.stack.enter_context(files.create(path))
            self.rejects.write("".join(f"{json.dumps(reject)}\n" for reject in rejects).encode())

    def _fail_early(self) -> None:
        """Stops the job now where this task alone shows that it must fail."""
        if not self.plan.is_sized:
            return
        self.tally.log.check_found(self.plan.required if self.task.size == self.plan.sharding.source_bytes else ())
        rows, allowed = self.tally.rows, self.plan.layout.spec.max_rejected
        if not self.tally.log.offered and all(part.end is None for part in self.task.parts):
            self.tally.check_files()
        if (
            rows.rejected == rows.read >= _SURE_ROWS
            and self.task.size > 2 * allowed * self.plan.sharding.source_bytes > 0
        ):
            raise self.tally.reasons.error(
                f"{rows.read:,} rows in a row were rejected, more than max_rejected ({allowed:g})."
            )

    def _splits(self, rows: TypedRows) -> dict[str, np.ndarray]:
        good = np.flatnonzero(rows.good)
        if (given := self.task.parts[0].file.split) is not None:
            return {given: good}
        decider = None if rows.decider is None else rows.decider.take(good)
        names, which = self.plan.layout.spec.splitter.assign(decider, arrays.numpy(rows.block[RECORD])[good])
        for name in names:
            self.tally.split(name)
        return {name: good[which == index] for index, name in enumerate(names)}

    def _write(self, rows: TypedRows) -> None:
        if not rows.good.any():
            return
        places = arrays.numpy(rows.block[PLACE])
        splits = {name: own for name, own in self._splits(rows).items() if len(own)}
        examples = records.examples(rows.stored)
        values = dict(rows.fields())
        nulls = {name: arrays.nulls(own) for name, own in values.items() if own.null_count}
        sampled = pa.table({name: own for name, own in values.items() if self.kinds[name].is_sampled})
        for name, own in splits.items():
            if name not in self.writers:
                stem = files.join("records", split_folder(name), f"part-{self.task.name}")
                self.writers[name] = self.stack.enter_context(ShardWriter(self.plan.sharding, stem))
            for framed in examples.in_slices(own):
                self.writers[name].write(framed)
            split = self.tally.split(name)
            split.rows += len(own)
            split.missing.update({field: np.count_nonzero(null[own]) for field, null in nulls.items()})
            split.sample.offer(sampled, self.kinds, own, places)
            self._hold(name, values, own)
        if "train" in splits:
            self._write_points(rows, splits["train"])

    def _write_points(self, rows: TypedRows, training: np.ndarray) -> None:
        """Notes which rows belong together, so that the trainer can hold some out without parting them."""
        spec = self.plan.layout.spec
        if spec.splitter.key is not None and rows.decider is not None:
            groups = hash_strings(rows.decider.take(training))
        elif spec.source.explode:
            groups = arrays.numpy(rows.block[RECORD])[training]
        else:
            return
        if self.points is None:
            self.tally.splits["train"].points.append(path := f"points/part-{self.task.name}")
            self.points = self.stack.enter_context(files.create(self.plan.staging.new(path)))
        self.points.write(mix(groups).astype(POINT_TYPE).tobytes())

    def _hold(self, split: str, values: dict[str, pa.Array], rows: np.ndarray) -> None:
        fields = values if split == "train" and not self.plan.reused else self.plan.layout.spec.labels
        chosen = pa.array(rows)
        for name in fields:
            self.waiting[split, name].append(self.kinds[name].to_measure(values[name], chosen))
            self.waiting_bytes += self.waiting[split, name][-1].get_total_buffer_size()

    def _measure(self) -> None:
        slots = {name: slot for slot, name in enumerate(self.plan.counted)}
        counts: dict[int, Counts] = {}
        while self.waiting:
            (split, name), chunks = self.waiting.popitem()
            measure = self.kinds[name].measure(pa.chunked_array(chunks))
            self.tally.splits[split].measured(name, measure)
            if measure.tokens:
                counts[slots[name]] = measure.tokens
        self.waiting_bytes = 0
        if counts:
            self.tally.spills.append(self.plan.staging.temp("counts", f"{self.task.name}-{len(self.tally.spills)}"))
            counting.spill(counts, self.plan.buckets, self.tally.spills[-1])
