"""Seeded property tests, each against an answer that is computed another way."""

import collections
import csv
import io
import struct
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
from helpers import ALL_TRAIN
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_pipeline.analysis import counting
from beam_pipeline.kinds.measures import CountLimits, Counts, Moments, Vocabulary
from beam_pipeline.prepare.plan import Provenance, checked_code, plan_writing
from beam_pipeline.prepare.writing import write_task
from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.sources.base import LINE, ROW, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from beam_pipeline.sources.tasks import Task
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, records
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import stage
from recordmill_core.hashing import hash_strings
from recordmill_core.storage import Storage

thorough = settings(max_examples=150)
BLOBS = st.binary(max_size=5) | st.sampled_from([120, 127, 128, 16_380, 16_384]).map(lambda size: b"x" * size)
FLOATS = st.floats(width=32, allow_nan=False)
# A storage, its Arrow type, its values, and how protobuf should show one.
STORAGES = [
    (Storage(type="bytes"), pa.binary(), BLOBS, lambda value: [value]),
    (Storage(type="text"), pa.string(), st.text(), lambda value: [value.encode()]),
    (Storage(type="text", is_list=True), pa.list_(pa.binary()), st.lists(BLOBS, max_size=4), list),
    (Storage(type="float32"), pa.float64(), FLOATS, lambda value: [value]),
    (Storage(type="float32", is_list=True), pa.large_list(pa.float32()), st.lists(FLOATS, max_size=40), list),
    (Storage(type="float64"), pa.float64(), st.floats(allow_nan=False), lambda value: [struct.pack("<d", value)]),
    (Storage(type="boolean"), pa.bool_(), st.booleans(), lambda value: [int(value)]),
    (Storage(type="timestamp"), pa.int64(), st.integers(-(2**63), 2**63 - 1), lambda value: [value]),
]


@thorough
@given(st.data())
def test_encoder_agrees_with_protobuf_and_tensorflow(data):
    count, skipped = data.draw(st.integers(1, 6)), data.draw(st.integers(0, 2))
    order = data.draw(st.permutations(range(count)))[: data.draw(st.integers(1, count))]
    chosen = data.draw(
        st.dictionaries(st.text(max_size=3) | st.just("n" * 130), st.sampled_from(STORAGES), min_size=1, max_size=4)
    )
    columns, expected = {}, [{} for _ in range(count)]
    for name, (storage, kind, values, shown) in chosen.items():
        cells = data.draw(st.lists(st.none() | values, min_size=count + skipped, max_size=count + skipped))
        columns[name] = (pa.array(cells, kind)[skipped:], storage)
        for row, cell in zip(expected, cells[skipped:], strict=True):
            row.update({} if cell is None else {name: (f"{storage.wire}_list", shown(cell))})
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(arrays.unpack(records.examples(columns).framed(np.array(order)))[0].tobytes())
        examples = [tf.train.Example.FromString(record) for record in tf.compat.v1.io.tf_record_iterator(file.name)]
    found = [
        {
            name: (kind := feature.WhichOneof("kind"), list(getattr(feature, kind).value))
            for name, feature in example.features.feature.items()
        }
        for example in examples
    ]
    assert found == [expected[row] for row in order]


@thorough
@given(
    st.lists(
        st.tuples(st.text('a,"\n\r é', max_size=6), st.sampled_from(["x", '5" pipe', 'a""', '"q,\n"'])),
        min_size=1,
        max_size=20,
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 64),
)
def test_any_block_size_reads_what_the_csv_module_does(rows, ending, block_bytes):
    text = f"a,b{ending}" + "".join('"' + quoted.replace('"', '""') + f'",{bare}{ending}' for quoted, bare in rows)
    reference = csv.reader(io.StringIO(text, newline=""))
    expected, line = [], 1
    for cells in reference:
        expected.append((cells[0] or None, cells[1], len(expected) - 1, line))
        line = reference.line_num + 1
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        Path(file.name).write_bytes(text.encode())
        reader = Reader(SourceOptions(path=[file.name]), ColumnSelection(("a", "b")), block_bytes)
        (whole,) = list_files(reader.options).files
        source = reader.source(whole)
        for parts in (source.parts([source.survey(stretch) for stretch in source.ranges(whole)]), [Part(whole)]):
            table = pa.concat_tables(reader.blocks(parts, ReadLog()))
            assert list(zip(*(table[name].to_pylist() for name in ("a", "b", ROW, LINE)), strict=True)) == expected[1:]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["1,a", "-1,a", "oops,a", "2,", "-2,", "3,a,extra", ",b", ""]), max_size=30))
def test_every_row_is_accounted_for(lines):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_text("\n".join(["x,y", "0,a", "0,a", *lines]))
        given = {"source": f"{folder}/a.csv", "features": {"x": "number"}, "labels": {"y": "category"}, **ALL_TRAIN}
        spec = Spec.load(given | {"steps": [lambda frame: frame[~(frame.x < 0)]]})
        with stage(f"{folder}/out", Manifest, False, ()) as staging:
            sources = list_files(spec.source).files
            layout = infer_layout(spec, checked_code(spec), sources)
            *_, tally = write_task(
                Task((Part(sources[0]),)), plan_writing(layout, sources, staging, 1, Provenance(None))
            )
        written = sum(len(records.offsets_in(path.read_bytes())) - 1 for path in Path(folder).rglob("*.tfrecord"))
        rejected = sum(len(path.read_text().splitlines()) for path in Path(folder).rglob("*.jsonl"))
    counts = collections.Counter(lines)
    assert written == tally.rows.written == 2 + counts["1,a"] + counts[",b"]
    assert rejected == tally.rows.rejected == counts["oops,a"] + counts["2,"] + counts["3,a,extra"]
    assert tally.rows.filtered == counts["-1,a"] + counts["-2,"]
    assert tally.rows.read == written + rejected + tally.rows.filtered


TOKENS = st.text("ab\0é", min_size=1, max_size=3) | st.text("ab", max_size=2).map("12345678".__add__)


@thorough
@given(
    st.lists(st.lists(TOKENS, min_size=1), min_size=1, max_size=3),
    st.integers(1, 6),
    st.integers(1, 2),
    st.integers(1, 3),
    st.booleans(),
)
def test_bucketed_counting_gives_the_commonest_tokens(tasks, most, least, buckets, is_shuffled):
    total, limits = Vocabulary(), {"unused": CountLimits(1, 1), "t": CountLimits(most, least)}
    with tempfile.TemporaryDirectory() as folder:
        counter, dealt = counting.TokenCounting(limits, buckets, None if is_shuffled else folder, {}), []
        for index, tokens in enumerate(tasks):
            dealt += counter.dealt({"t": Counts.of(pa.array(tokens))}, str(index))
        for bucket in range(buckets):
            if is_shuffled:
                batches = counting.from_shuffle(batch for key, batch in dealt if key == bucket)
            else:
                batches = counting.from_files(bucket, dealt)
            for _, share in counter.add_up(batches):
                assert len(share.tokens) <= most
                total = counting.merged(total, share, most)
    counts = collections.Counter(token for tokens in tasks for token in tokens)
    expected = sorted(
        (token for token in counts if counts[token] >= least),
        key=lambda token: (counts[token], token.encode()),
        reverse=True,
    )
    assert counting.ordered(total, most).tokens.to_pylist() == expected[:most]
    assert total.distinct == len(counts)


@thorough
@given(st.lists(st.lists(st.floats(-1e3, 1e3)), min_size=1).filter(any))
def test_moments_add_up(blocks):
    total, values = sum((Moments.of(np.array(block) + 1e9) for block in blocks), Moments()), np.concatenate(blocks)
    np.testing.assert_allclose([total.mean - 1e9, total.std], [values.mean(), values.std()], atol=1e-5)


def test_the_hash_that_decides_splits_never_changes():
    assert hash_strings(pa.array(["", "a", "more than eight bytes"])).tolist() == [
        12035550249420947055,
        15295030668532515345,
        16104039027616708270,
    ]
