"""The Beam steps that turn the tasks' counts of tokens into vocabularies."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList

from beam_pipeline.analysis import counting
from beam_pipeline.analysis.counting import TokenCounting
from beam_pipeline.kinds.measures import Vocabulary
from recordmill_core.folder.scratch import Scratch


class _Share(NamedTuple):
    """Some of a vocabulary's tokens."""

    max_size: int
    vocabulary: Vocabulary


class _KeepCommonest(beam.CombineFn):
    def create_accumulator(self) -> _Share:
        return _Share(0, Vocabulary())

    def add_input(self, total: _Share, share: _Share) -> _Share:
        max_size = max(total.max_size, share.max_size)
        return _Share(max_size, counting.merged(total.vocabulary, share.vocabulary, max_size))

    def merge_accumulators(self, shares: Iterable[_Share]) -> _Share:
        total = self.create_accumulator()
        for share in shares:
            total = self.add_input(total, share)
        return total

    def extract_output(self, total: _Share) -> Vocabulary:
        return counting.ordered(total.vocabulary, total.max_size)


def _shares(batches: Iterable[pa.RecordBatch], tokens: TokenCounting, scratch: Scratch) -> Iterator[tuple[str, _Share]]:
    scratch.check()
    for name, vocabulary in tokens.add_up(batches):
        yield name, _Share(tokens.limits[name].max_size, vocabulary)


class Vocabularies(beam.PTransform):
    """Takes what `TokenCounting.dealt` gave, and gives each feature's name with its `Vocabulary`."""

    def __init__(self, tokens: TokenCounting, scratch: Scratch) -> None:
        super().__init__()
        self._tokens, self._scratch = tokens, scratch

    def expand(self, dealt: beam.PCollection) -> beam.PCollection:
        tokens, scratch = self._tokens, self._scratch
        if tokens.folder is None:
            buckets = dealt | "GatherCounts" >> beam.GroupByKey() | beam.Values()
            add_up = beam.FlatMap(lambda counts: _shares(counting.from_shuffle(counts), tokens, scratch))
        else:
            buckets = dealt.pipeline | "Buckets" >> beam.Create(range(tokens.buckets))
            add_up = beam.FlatMap(
                lambda bucket, paths: _shares(counting.from_files(bucket, paths), tokens, scratch), AsList(dealt)
            )
        return buckets | "AddUpCounts" >> add_up | "KeepCommonest" >> beam.CombinePerKey(_KeepCommonest())
