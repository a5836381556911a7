"""Makes a baseline for a folder that has none, as those of format 1 do not, from what the folder does hold."""

import collections

import numpy as np

from beam_pipeline.analysis.known import KnownTokens
from beam_pipeline.analysis.observing import BlockObserver
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.drift.baseline import Baseline, FeatureBaseline
from beam_pipeline.drift.tokens import Tokens
from beam_pipeline.kinds import Number
from beam_pipeline.kinds.readers import TypedColumn
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.rows import stored
from beam_pipeline.sources.base import Part
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.manifest import RUNS, SAVED_MODEL, Manifest, ModelCard
from recordmill_core.hashing import mix

_MOST_RUNS = 256
_EXACT_SCORE = 1e5  # Beyond it, float32 does not give the mean to within a small part of a standard deviation.
_ASSUMED_ROWS = 10_000
_MOST_ASSUMED = 0.5  # With nothing to go by, a share of unknown tokens or unmatched keys is a finding from here on.


def _runs(folder: str, manifest: Manifest, split: str) -> list[Part]:
    """Returns runs of records from all over a split."""
    paths, index, parts = manifest.splits[split].files, manifest.read_json(folder, RUNS), list[Part]()
    for path, full_path in zip(paths, manifest.check_files(folder, paths), strict=True):
        whole, offsets = stored.shard_part(full_path), [offset for offset, _ in index[path]]
        ends = [*offsets[1:], whole.size]
        parts += [whole] if manifest.compression else map(Part, [whole.file] * len(ends), offsets, ends)
    return parts[:: -(-len(parts) // _MOST_RUNS) or 1]


def from_records(folder: str, manifest: Manifest, spec: Spec, known: KnownTokens) -> Baseline:
    """A data folder holds the rows themselves."""
    splits: dict[str, SplitStatistics] = collections.defaultdict(SplitStatistics)
    for split in manifest.splits:
        for table in stored.tables(_runs(folder, manifest, split), manifest.columns):
            columns = {}
            for name, kind in spec.features.items():
                if (column := manifest.column_of(name)) is not None:
                    values = table[column].combine_chunks()
                    is_read = kind.lookup or kind.storage.type == "text"
                    columns[name] = kind.reader.read(values) if is_read else TypedColumn(values, values, Faults())
            rows = np.arange(len(table))
            BlockObserver(columns, spec.features, mix(rows + splits[split].rows)).add_to(splits[split], rows)
    return Baseline.of(spec, splits, manifest.rows.rejected / manifest.rows.read, known)


def from_graph(folder: str, card: ModelCard, spec: Spec) -> Baseline:
    """A model folder holds vocabularies, lookups, and the mean and standard deviation of each standardised number."""
    features, moments = {}, _moments(folder, card, spec)
    for name, kind in spec.features.items():
        has_vocabulary = kind.vocabulary_rule and (kind.vocabulary_rule.limits or kind.vocabulary_rule.given)
        features[name] = FeatureBaseline(
            unmatched=_MOST_ASSUMED if kind.lookup else None,
            tokens=Tokens(rows=_ASSUMED_ROWS, unknown=_MOST_ASSUMED, is_assumed=True) if has_vocabulary else None,
            moments=moments.get(name),
        )
    return Baseline(rows=_ASSUMED_ROWS, features=features, is_partial=True)


def _moments(folder: str, card: ModelCard, spec: Spec) -> dict[str, tuple[float, float]]:
    """Puts numbers through the model's graph, and works back from what they become."""
    import tensorflow as tf

    from recordmill_core.folder import graph

    columns = {
        name: column
        for name, kind in spec.features.items()
        if isinstance(kind, Number) and kind.scale == "standard" and not kind.buckets and not kind.lookup
        if (column := card.column_of(name)) is not None
    }
    probes = np.array([0, *(10.0 ** np.arange(-6, 19, 3))])
    raw = {name: graph.absent(column, tf.constant(len(probes), tf.int64)) for name, column in card.columns.items()}
    for column in columns.values():
        raw[column] = graph.encoded(tf.constant(probes, card.columns[column].type), card.columns[column])
    transform = graph.load_saved_model(card, folder, SAVED_MODEL).graph.transform_fn
    outputs, moments = transform(*tf.nest.flatten(raw, expand_composites=True)), {}
    for name in columns:
        scores = outputs[name].numpy().astype(np.float64)
        # The first probe to move the score by a whole step is clear of float32's rounding, and of any bound.
        far = int(np.argmax(np.abs(scores - scores[0]) > max(1, abs(scores[0]) / 10)))
        if far and abs(scores[0]) < _EXACT_SCORE:
            std = probes[far] / (scores[far] - scores[0])
            moments[name] = (-scores[0] * std, std)
    return moments
