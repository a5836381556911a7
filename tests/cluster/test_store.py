"""Reading and publishing in a bucket, with the local runner."""

import gzip
import io
import os
import socket

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import services
from helpers import ALL_TRAIN, cli, fails, invoke
from sample_data import png, tickets

import recordmill
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays, files, records, threads
from recordmill_core.errors import StoreError
from recordmill_core.folder.manifest import Predictions
from recordmill_core.folder.scratch import FileScratch, claimed
from recordmill_core.folder.staging import stage
from recordmill_core.storage import TEXT

IDS = [f"{number * 2654435761 % 2**32:08x}-{number}" for number in range(400_000)]
SPEC = {"features": {"x": "number"}, **ALL_TRAIN}


def encoded(format):
    frame = pd.DataFrame({"id": IDS})
    if format == "tfrecord":
        return arrays.unpack(records.examples({"id": (pa.array(IDS), TEXT)}).framed(np.arange(len(IDS))))[0].tobytes()
    if format == "parquet":
        return frame.to_parquet(row_group_size=50_000, compression=None)
    return (frame.to_csv(index=False) if format == "csv" else frame.to_json(orient="records", lines=True)).encode()


def ids_in(path):
    """Cuts a file into parts and reads them, as a job's steps do."""
    options = SourceOptions(path=path)
    (file,), reader = list_files(options).files, Reader(options, ColumnSelection(("id",), frozenset()), 1 << 20)
    source = reader.source(file)
    parts = source.parts([source.survey(stretch) for stretch in source.ranges(file)]) or [Part(file)]
    cells = pa.concat_tables(reader.blocks(parts, log := ReadLog()))["id"].combine_chunks()
    log.check_whole()
    return (cells.flatten() if arrays.is_list(cells.type) else cells).cast(pa.string()).to_pylist()


def leftovers(folder):
    return [path for path in files.walk(folder) if ".recordmill" in path]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "tfrecord"])
def test_every_format_is_read_whole_however_it_is_stored(emulator, bucket, format):
    data = encoded(format)
    files.write(f"{bucket}/plain.{format}", data)
    emulator.put_encoded(f"{bucket}/encoded.{format}", gzip.compress(data, 1))
    assert ids_in(f"{bucket}/plain.{format}") == IDS
    assert ids_in(f"{bucket}/encoded.{format}") == IDS
    if format != "parquet":
        files.write(f"{bucket}/zipped.{format}.gz", gzip.compress(data, 1))
        assert ids_in(f"{bucket}/zipped.{format}.gz") == IDS


@pytest.mark.parametrize("is_encoded", [False, True])
def test_a_download_that_is_cut_goes_on_where_it_was(emulator, bucket, proxy, is_encoded):
    data = encoded("csv")
    emulator.put_encoded(f"{bucket}/a", gzip.compress(data, 1)) if is_encoded else files.write(f"{bucket}/a", data)
    proxy.fail(["cut in the answer"], "alt=media", most=2)
    assert (files.read(f"{bucket}/a") == data, proxy.counts()["cut in the answer"]) == (True, 2)


def test_a_job_reads_an_encoded_spec_and_source(emulator, bucket):
    emulator.put_encoded(f"{bucket}/a.csv", gzip.compress(encoded("csv"), 1))
    emulator.put_encoded(
        f"{bucket}/spec.yaml", gzip.compress(b"source: a.csv\nfeatures: {id: category}\nsplit: {train: 1}")
    )
    recordmill.prepare(f"{bucket}/spec.yaml", f"{bucket}/out")
    assert recordmill.read(f"{bucket}/out").id.tolist() == IDS
    assert not leftovers(bucket)


def test_a_file_appears_whole_or_not_at_all(bucket):
    with pytest.raises(KeyboardInterrupt), files.create(f"{bucket}/a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert files.walk(bucket) == {}


def test_uploads_through_faults_arrive_whole(bucket, proxy):
    contents = {f"{bucket}/{number}": os.urandom(20_000 * number) for number in range(64)}
    proxy.fail(matching="upload", one_in=4, most=40)
    threads.each(lambda path: files.write(path, contents[path]), contents, bucket)
    assert [path for path in contents if files.read(path) != contents[path]] == []


def staged(staging, text):
    files.write(staging.new("part"), text)
    return Predictions(rows=1, unscored=0).describing(staging.new(), staging.id)


def test_a_later_job_takes_over_and_the_stale_one_replaces_nothing(bucket):
    with fails("another job has taken over"), stage(f"{bucket}/out", Predictions, True, ()) as stale:
        description = staged(stale, "old")
        with stage(f"{bucket}/out", Predictions, True, ()) as later:
            later.publish(staged(later, "new"))
        stale.publish(description)
    assert (files.read(f"{bucket}/out/part"), leftovers(bucket)) == (b"new", [])
    assert Predictions.read(f"{bucket}/out").job == later.id


def test_a_later_job_for_one_file_clears_what_a_dead_one_left(bucket):
    dead = FileScratch.beside(f"{bucket}/predictions.csv")
    dead.claim()
    files.write(dead.temp("a", "b"), "")
    with claimed(later := FileScratch.beside(f"{bucket}/predictions.csv")), fails("taken over"):
        dead.check_now()
    later.discard()
    assert files.walk(bucket) == {}


@pytest.mark.parametrize("status", ["400", "403"])
def test_a_fault_of_the_stores_keeps_the_claim_and_rejects_no_row(bucket, proxy, status):
    from beam_pipeline.kinds.image import Image

    files.write(f"{bucket}/a.png", png("red"))
    files.write(f"{bucket}/a.csv", "id\na\n")
    with stage(f"{bucket}/out", Predictions, False, ()) as staging:
        proxy.fail([status], "alt=media")  # One that Arrow does not retry.
        with pytest.raises(StoreError, match=r"a\.csv cannot be reached"), staging.guard():
            ids_in(f"{bucket}/a.csv")
        with pytest.raises(StoreError, match=r"a\.png cannot be reached"), staging.guard():
            Image(folder=bucket).reader.read(pa.array(["a.png"]))
        proxy.behave()
        staging.check_now()
        assert (ids_in(f"{bucket}/a.csv"), staging.failure()) == (["a"], None)


def test_the_launcher_tells_a_workers_store_fault_in_one_line(bucket, proxy):
    proxy.fail(["400"], "upload.*tfrecord")
    with fails("cannot be reached") as raised:
        recordmill.prepare(SPEC, f"{bucket}/out", pd.DataFrame({"x": [1, 2]}))
    assert "\n" not in str(raised.value)


def test_a_store_that_does_not_answer_ends_the_command(tmp_path, monkeypatch):
    (tmp_path / "spec.yaml").write_text("source: gs://bucket/a.csv\nfeatures: {x: number}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{closed.getsockname()[1]}")
        result = cli("prepare", tmp_path / "spec.yaml", "--out", "gs://bucket/out")
    assert result.returncode == 1
    assert result.stderr.startswith("error: gs://bucket/a.csv cannot be reached") and result.stderr.count("\n") == 1


def test_a_missing_bucket_or_right_is_named(bucket, proxy):
    with fails("Is there a bucket gs://absent?"):
        recordmill.prepare(SPEC, "gs://absent/out", pd.DataFrame({"x": [1]}))
    proxy.fail(["403"])
    with fails(f"{bucket}/out", "with these credentials"):
        recordmill.prepare(SPEC, f"{bucket}/out", pd.DataFrame({"x": [1]}))


@pytest.fixture(params=["gs", "s3"])
def any_bucket(request, tmp_path, monkeypatch):
    if request.param == "gs":
        yield request.getfixturevalue("bucket")
        return
    with services.s3(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield "s3://bucket"


def test_every_command_works_with_no_local_path(any_bucket):
    bucket, spec = any_bucket, "source: data/*.csv\nsteps: [code.py:double]\nfeatures: {message: text, twice: number}\n"
    inputs = {
        "spec.yaml": spec + "labels: {topic: {kind: category, vocabulary: topics.txt}}",
        "code.py": "def double(frame): return frame.assign(twice=2 * frame.amount.astype(float))",
        "topics.txt": "delivery\naccount\nbilling\n",
        "data/a.csv": tickets(500).to_csv(index=False),
    }
    for name, text in inputs.items():
        files.write(f"{bucket}/{name}", text)
    assert "topic" in invoke("init", f"{bucket}/data", "--label", "topic", "--out", "-")
    for flags in ([], ["--overwrite", "--materialize"]):
        invoke("prepare", f"{bucket}/spec.yaml", "--out", f"{bucket}/out", *flags)
    invoke("prepare", f"{bucket}/spec.yaml", "--out", f"{bucket}/more", "--reuse-transform", f"{bucket}/out")
    metrics = recordmill.train([f"{bucket}/out", f"{bucket}/more"], f"{bucket}/model", max_steps=50)
    assert metrics["test"]["topic"]["accuracy"] > 0.8
    assert all("topic" in invoke("show", f"{bucket}/{name}") for name in ("out", "model"))
    invoke("predict", f"{bucket}/model", f"{bucket}/data", "--out", f"{bucket}/predictions.jsonl")
    predictions = pd.read_json(io.BytesIO(files.read(f"{bucket}/predictions.jsonl")), lines=True)
    assert predictions.topic.tolist() == recordmill.predict(f"{bucket}/model", tickets(500)).topic.tolist()
    assert not leftovers(bucket) and files.walk(f"{bucket}/model/logs")
