"""The Beam graph of `prepare`, from tasks to a published folder."""

import contextlib
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from beam_pipeline.analysis.analyze import Analyze
from beam_pipeline.analysis.statistics import Statistics
from beam_pipeline.analysis.vocabularies import Vocabularies
from beam_pipeline.prepare.assemble import assemble
from beam_pipeline.prepare.census import cut_classes, take_census
from beam_pipeline.prepare.checks import RowChecks
from beam_pipeline.prepare.inventory import take_inventory
from beam_pipeline.prepare.materialize import materialize
from beam_pipeline.prepare.plan import Plan
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.prepare.writing import Writing, write_task
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.runner.adding import add_up
from beam_pipeline.sources.tasks import Task
from beam_pipeline.spec.spec import Spec
from beam_pipeline.spec.strata import Cuts
from recordmill_core import files
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import Staging


def _checked(tally: Tally, checks: RowChecks, spec: Spec, staging: Staging) -> Tally:
    """Returns the job's tally with every split, in the spec's order, once its rows have passed the checks."""
    with staging.guard(), naming_spec_key(spec):
        checks.check_job(tally)
    declared = list(spec.source.path) if spec.source.is_split else spec.splitter.names
    ordered = Tally().add(tally)
    ordered.splits = {name: ordered.split(name) for name in dict.fromkeys(["train", *declared, *sorted(tally.splits)])}
    for statistics in ordered.statistics.values():
        statistics.sample.compact()
    return ordered


def _statistics(tally: Tally, staging: Staging) -> Statistics:
    training_shards = [staging.new(shard.path) for shard in tally.splits["train"].shards]
    return Statistics(tally.statistics, training_shards)


def _shards(manifest: Manifest) -> Iterator[tuple[str, str]]:
    return ((name, path) for name, split in manifest.splits.items() for path in split.files)


def _write(task: Task, writing: Writing, cuts: Cuts | None) -> Iterator[object]:
    for output in write_task(task, writing, cuts):
        yield output if isinstance(output, Tally) else TaggedOutput("counts", output)


def _publish(manifest: Manifest, staging: Staging, temp: str) -> str:
    staging.publish(manifest)
    with contextlib.suppress(OSError):  # Another attempt is deleting it too.
        files.delete_tree(temp)
    return staging.out


class WriteDataFolder(beam.PTransform):
    """Takes one task or more, and gives the path of the data folder once it is whole."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        writing = self._plan.writing
        layout, staging = writing.layout, writing.staging
        cuts = None
        if self._plan.takes_census:
            censuses = tasks | "TakeCensus" >> beam.FlatMap(take_census, layout, staging) | beam.combiners.ToList()
            cuts = AsSingleton(censuses | "CutClasses" >> beam.Map(cut_classes, layout.spec, staging))
        written = tasks | "ReadTypeAndWrite" >> beam.FlatMap(_write, writing, cuts).with_outputs(
            "counts", main="tallies"
        )
        tally = (
            written.tallies
            | "AddTallies" >> add_up(Tally, staging)
            | "CheckRows" >> beam.Map(_checked, writing.checks, layout.spec, staging)
        )
        if writing.tokens:
            statistics = tally | "Statistics" >> beam.Map(_statistics, staging)
            vocabularies = written.counts | Vocabularies(writing.tokens, staging)
            analyze = Analyze(
                layout.spec, layout.code, layout.columns, staging, self._plan.temp, self._plan.provenance.extended
            )
            saved_graph = (statistics, vocabularies) | analyze
        else:
            saved_graph = tasks.pipeline | "Reuse" >> beam.Create([None])
        manifest = tally | "Assemble" >> beam.Map(
            assemble, AsSingleton(saved_graph), layout, self._plan.provenance, staging
        )
        materialized = []
        if self._plan.materialize:
            materialized = AsList(
                manifest
                | "ListShards" >> beam.FlatMap(_shards)
                | "DealShards" >> beam.Reshuffle()
                | "Materialize" >> beam.Map(materialize, AsSingleton(manifest), writing.sharding, staging)
            )
        shards = AsList(tally | "Shards" >> beam.FlatMap(lambda tally: tally.shards))
        return (
            manifest
            | "TakeInventory" >> beam.Map(take_inventory, shards, materialized, staging)
            # The shuffle fixes the manifest, so that a second attempt to publish does not assemble it again.
            | "FixManifest" >> beam.Reshuffle()
            | "Publish" >> beam.Map(_publish, staging, self._plan.temp)
        )
