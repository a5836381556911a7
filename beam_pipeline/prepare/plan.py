"""Decides, at launch, all that the steps of a `prepare` job need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from beam_pipeline.analysis.counting import TokenCounting
from beam_pipeline.prepare.checks import RowChecks
from beam_pipeline.prepare.shards import Sharding
from beam_pipeline.prepare.writing import Writing
from beam_pipeline.rows.layout import Layout
from beam_pipeline.sources.base import File
from beam_pipeline.sources.formats import is_compressed
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import ANALYSIS, BASELINE, ENCODERS, REPORT, RUNS
from recordmill_core.folder.staging import Staging

Compression = Literal["gzip"] | None
# What a data folder may hold beside its manifest.
ENTRIES = (
    "records",
    "materialized",
    "points",
    "rejects",
    "labels",
    "code",
    "transform_fn",
    "transformed_metadata",
    "metadata",
    ANALYSIS,
    BASELINE,
    ENCODERS,
    REPORT,
    RUNS,
)
_USUAL_COMPRESSION = 4
_ASSUMED_BYTES = 1 << 30


@dataclass(frozen=True)
class Provenance:
    """What the manifest says of how the folder came to be, beyond the spec."""

    compression: Compression
    notes: Sequence[str] = ()
    """What the summary must say of the launch."""
    recipe: str = ""
    reused: str | None = None
    """The data folder whose graph is used, instead of a new one."""
    extended: str | None = None
    """The data folder whose graph the new one adds to."""

    @property
    def parent(self) -> str | None:
        """Either of those."""
        return self.reused or self.extended


@dataclass(frozen=True)
class Plan:
    """The parts of a job. The pipeline hands each of its steps those that it needs."""

    writing: Writing
    provenance: Provenance
    materialize: bool
    temp: str
    """A folder for tf.Transform, and for a local run's counts."""
    takes_census: bool = False
    """Whether the rows are read twice, so that a stratified split is exact."""


def checked_code(spec: Spec) -> Code:
    """Gathers the user's files, and loads the steps, so that a wrong name shows before the job starts."""
    code = Code({}).extended(spec.functions, spec.code, spec.base)
    for step in spec.steps:
        code.load(step, "steps")
    return code


def plan_writing(
    layout: Layout,
    sources: Sequence[File] | None,
    staging: Staging,
    workers: int,
    provenance: Provenance,
    counts_folder: str | None = None,
) -> Writing:
    """Sizes the shards and the counting by the source's files, or by a guess where they are not known."""
    source_bytes = None if sources is None else sum(file.size for file in sources)
    decoded_bytes = _ASSUMED_BYTES if sources is None else sum(map(_decoded_size, sources))
    return Writing(
        layout,
        staging,
        Sharding(staging.new(), _ASSUMED_BYTES if source_bytes is None else source_bytes, provenance.compression),
        RowChecks(tuple(layout.required), layout.spec.max_rejected, source_bytes, bool(layout.spec.weight)),
        None if provenance.reused else TokenCounting.of(layout.spec.features, decoded_bytes, workers, counts_folder),
    )


def _decoded_size(file: File) -> int:
    """A guess, since a compressed file does not say."""
    return file.size * (_USUAL_COMPRESSION if is_compressed(str(file), file.format) else 1)
