"""The Beam graph of `prepare`, from tasks to a published folder."""

from collections.abc import Iterable, Iterator, Sequence

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipeline.analysis.analyze import Analyze
from beam_pipeline.analysis.statistics import Statistics
from beam_pipeline.prepare.assemble import assemble
from beam_pipeline.prepare.checks import RowChecks
from beam_pipeline.prepare.materialize import Materialized, materialize, with_materialized
from beam_pipeline.prepare.plan import Plan
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.prepare.writing import write_task
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import Staging


class _AddTallies(beam.CombineFn):
    def __init__(self, staging: Staging) -> None:
        self._staging = staging

    def create_accumulator(self) -> Tally:
        return Tally()

    def add_input(self, total: Tally, tally: Tally) -> Tally:
        with self._staging.guard():
            return total.add(tally)

    def merge_accumulators(self, tallies: Iterable[Tally]) -> Tally:
        total = Tally()
        for tally in tallies:
            self.add_input(total, tally)
        return total

    def extract_output(self, total: Tally) -> Tally:
        return total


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
    return Statistics(tally.statistics, tally.count_files, training_shards)


def _shards(manifest: Manifest) -> Iterator[tuple[str, str]]:
    return ((name, path) for name, split in manifest.splits.items() for path in split.files)


def _publish(manifest: Manifest, materialized: Sequence[Materialized], staging: Staging) -> str:
    if materialized and staging.holds_everything():
        manifest = with_materialized(manifest, materialized, staging)
    staging.publish(manifest)
    return staging.out


class WriteDataFolder(beam.PTransform):
    """Takes one task or more, and gives the path of the data folder once it is whole."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        writing = self._plan.writing
        layout, staging = writing.layout, writing.staging
        tally = (
            tasks
            | "ReadTypeAndWrite" >> beam.Map(write_task, writing)
            | "AddTallies" >> beam.CombineGlobally(_AddTallies(staging)).without_defaults()
            | "CheckRows" >> beam.Map(_checked, writing.checks, layout.spec, staging)
        )
        if writing.tokens:
            analyze = Analyze(layout.spec, layout.code, layout.columns, writing.tokens, staging)
            saved_graph = tally | "Statistics" >> beam.Map(_statistics, staging) | analyze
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
        # The shuffle fixes the manifest, so that a second attempt to publish does not assemble it again.
        return manifest | "FixManifest" >> beam.Reshuffle() | "Publish" >> beam.Map(_publish, materialized, staging)
