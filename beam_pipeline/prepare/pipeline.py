"""The Beam graph of `prepare`, from tasks to a published folder."""

from collections.abc import Iterable, Sequence

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from beam_pipeline.analysis.analyze import Analyze
from beam_pipeline.prepare.assemble import assemble
from beam_pipeline.prepare.materialize import materialize, with_materialized
from beam_pipeline.prepare.shards import Shard
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.prepare.writing import Plan, mill
from beam_pipeline.rows.inference import placing_columns
from recordmill_core.folder.manifest import Manifest


class _AddTallies(beam.CombineFn):
    def __init__(self, plan: Plan) -> None:
        self._staging = plan.staging

    def create_accumulator(self) -> Tally:
        return Tally()

    def add_input(self, accumulator: Tally, tally: Tally) -> Tally:
        with self._staging.guard():
            return accumulator.add(tally)

    def merge_accumulators(self, tallies: Iterable[Tally]) -> Tally:
        total = Tally()
        for tally in tallies:
            self.add_input(total, tally)
        return total

    def extract_output(self, accumulator: Tally) -> Tally:
        return accumulator


def _checked(tally: Tally, plan: Plan) -> Tally:
    spec = plan.layout.spec
    with plan.staging.guard(), placing_columns(spec):
        tally.log.check_found(plan.required)
        tally.check(spec.max_rejected)
    declared = list(spec.source.path) if spec.source.is_split else spec.splitter.names
    whole = Tally().add(tally)
    whole.splits = {name: whole.split(name) for name in dict.fromkeys(["train", *declared, *sorted(whole.splits)])}
    for split in whole.splits.values():
        split.sample.compact()
    return whole


def _publish(manifest: Manifest, materialized: Sequence[tuple[str, Sequence[Shard]]], plan: Plan) -> str:
    if materialized and plan.staging.holds_everything():
        manifest = with_materialized(manifest, materialized, plan)
    plan.staging.publish(manifest)
    return plan.staging.out


class Mill(beam.PTransform):
    """Takes one task or more, and gives the path of the data folder once it is whole."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        plan = self._plan
        tally = (
            tasks
            | "ReadTypeAndWrite" >> beam.Map(mill, plan)
            | "AddTallies" >> beam.CombineGlobally(_AddTallies(plan)).without_defaults()
            | "CheckRows" >> beam.Map(_checked, plan)
        )
        saved = tasks.pipeline | "Reuse" >> beam.Create([None]) if plan.reused else tally | Analyze(plan)
        manifest = tally | "Assemble" >> beam.Map(assemble, AsSingleton(saved), plan)
        materialized = []
        if plan.materialize:
            materialized = AsList(
                manifest
                | "ListShards"
                >> beam.FlatMap(lambda own: [(name, path) for name in own.splits for path in own.splits[name].files])
                | "DealShards" >> beam.Reshuffle()
                | "Materialize" >> beam.Map(materialize, AsSingleton(manifest), plan)
            )
        # The shuffle fixes the manifest, so that a second attempt to publish does not assemble it again.
        return manifest | "Settle" >> beam.Reshuffle() | "Publish" >> beam.Map(_publish, materialized, plan)
