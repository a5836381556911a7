"""The output folder is whole or absent, whatever happens to the job."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from helpers import ALL_TRAIN, cli, command, fails, read_cells, tensors, write

import recordmill
from beam_pipeline.prepare import pipeline
from recordmill_core import files
from recordmill_core.errors import StoreError
from recordmill_core.folder.manifest import Manifest, Predictions, Results
from recordmill_core.folder.staging import stage

SPEC = {"features": {"x": "number"}, **ALL_TRAIN}
WAITING = """
import os, pathlib, time
def wait(frame):
    if len(frame) > 1 and frame.x.iloc[-1] == 9:  # Not on the launcher's sample, which has the first file alone.
        pathlib.Path(os.environ["SIGNAL"]).write_text(str(os.getpid()))
        time.sleep(600)
    return frame
"""


def stored(out):
    return recordmill.read(out, "train").x.tolist()


@pytest.fixture(scope="module")
def old_folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("old")
    recordmill.prepare(SPEC, out, pd.DataFrame({"x": [1, 2]}))
    return out


@pytest.fixture
def out(old_folder, tmp_path):
    """A folder that holds the rows 1 and 2."""
    return shutil.copytree(old_folder, tmp_path / "out")


def test_overwrite_replaces_only_its_own_files(out):
    write(out, {"notes.txt": "mine", "new.csv": "x\n7\n"})
    with fails("already holds a data set", "--overwrite"):
        recordmill.prepare(SPEC, out, out / "new.csv")
    with fails("every row"):
        recordmill.prepare(SPEC, out, pd.DataFrame({"x": ["bad"]}), overwrite=True)
    assert stored(out) == [1, 2]
    recordmill.prepare(SPEC, out, out / "new.csv", overwrite=True, compression="gzip")
    assert (stored(out), (out / "notes.txt").read_text(), (out / "new.csv").exists()) == ([7], "mine", True)
    assert len(list((out / "records").rglob("part-*"))) == 1


@pytest.mark.parametrize("name", ["manifest.json", "report.html", "records/train/mine.csv", "labels/y.txt"])
def test_files_in_the_way_are_never_replaced(tmp_path, name):
    write(tmp_path, {name: "mine"})
    with fails(name):
        recordmill.prepare(SPEC, tmp_path, pd.DataFrame({"x": [1]}), overwrite=True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_data_set_cannot_replace_its_own_source(out):
    with fails("would replace"):
        recordmill.prepare(SPEC, out, out / "records" / "train", overwrite=True)


def test_a_second_job_is_refused(out):
    with stage(str(out), Manifest, True, ()), fails("another job"):
        recordmill.prepare(SPEC, out, pd.DataFrame({"x": [7]}), overwrite=True)


def publish(folder, names, retry=False):
    with stage(str(folder), Predictions, True, ()) as staging:
        for name in names:
            files.write(staging.new(name), names)
        description = Predictions(rows=len(names), unscored=0).describing(staging.new(), staging.id)
        for _ in range(3 if retry else 1):
            with contextlib.suppress(ConnectionError):
                staging.publish(description)


@pytest.mark.parametrize("is_retried", [False, True])
def test_the_final_swap_survives_a_stop_at_every_step(tmp_path, is_retried):
    """A child process dies, or fails once and tries again, just before its nth change to a file."""

    def child(folder, nth):
        calls = itertools.count()

        def stopping(function):
            def call(*arguments):
                if next(calls) == nth and (
                    not is_retried or ("/new/" not in arguments[-1] and "claim" not in arguments[-1])
                ):
                    if not is_retried:
                        os._exit(9)
                    raise ConnectionError
                return function(*arguments)

            return call

        try:
            files.move, files.delete = stopping(files.move), stopping(files.delete)
            publish(folder, "bcd", is_retried)
            os._exit(0 if next(calls) <= nth else 9)
        finally:
            os._exit(1)

    seen = set()
    for nth in itertools.count():
        publish(folder := tmp_path / str(nth), "ab")
        status = os.waitstatus_to_exitcode(os.waitpid(os.fork() or child(folder, nth), 0)[1])
        assert status in (0, 9)
        if (folder / Predictions.FILE).exists():
            names = "".join(sorted(Predictions.read(str(folder)).inventory))
            assert {(folder / name).read_text() for name in names} == {names}
            seen.add(names)
        else:
            with fails("unfinished"):
                Predictions.read(str(folder))
            seen.add("unfinished")
        publish(folder, "e")
        assert sorted(path.name for path in folder.iterdir()) == [Predictions.FILE, "e"]
        if status == 0:
            break
    assert seen == ({"bcd"} if is_retried else {"ab", "unfinished", "bcd"})


@pytest.mark.parametrize("nth", range(11))
def test_an_attempt_to_publish_may_be_overtaken_by_its_twin_at_any_step(tmp_path, monkeypatch, nth):
    def staged(staging, names, text):
        for name in names:
            files.write(staging.new(name), text)
        return Results(read_rows=1, notes=[]).describing(staging.new(), staging.id)

    with stage(str(tmp_path), Results, True, ()) as old:
        old.publish(staged(old, "ab", "old"))
    calls = itertools.count()

    def held_up(function):
        def call(*arguments):
            if next(calls) == nth:
                staging.publish(description)
            return function(*arguments)

        return call

    with stage(str(tmp_path), Results, True, ()) as staging:
        description = staged(staging, "bcd", "new")
        for name in ("move", "delete"):
            monkeypatch.setattr(files, name, held_up(getattr(files, name)))
        staging.publish(description)
    assert next(calls) > nth and Results.read(str(tmp_path)) == description
    assert {path.name: path.read_text() for path in tmp_path.glob("[!_]*")} == dict.fromkeys("bcd", "new")


def test_a_disk_that_fails_once_leaves_the_claim(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    write(tmp_path, {"a.csv": "x\n1\n"})
    monkeypatch.setattr(files, "open_unzipped", fail)
    with stage(str(tmp_path / "out"), Predictions, False, ()) as staging:
        with pytest.raises(StoreError, match="cannot be reached"), staging.guard():
            read_cells(tmp_path / "a.csv", {"x": "number"})
        staging.check_now()


def test_a_retried_bundle_writes_each_row_once(tmp_path, monkeypatch):
    real, attempts = pipeline.write_task, []

    def retrying(task, writing):
        with monkeypatch.context() as patch, pytest.raises(ConnectionError):
            patch.setattr(
                "beam_pipeline.prepare.writing._TaskWriter._measure",
                lambda self: (_ for _ in ()).throw(ConnectionError()),
            )
            list(real(task, writing))
        attempts.append(list(real(task, writing)))  # As a runner may, this one's output is lost too.
        return real(task, writing)

    monkeypatch.setattr(pipeline, "write_task", lambda task, writing, cuts: pipeline.retrying(task, writing))
    monkeypatch.setattr(pipeline, "retrying", retrying, raising=False)
    spec = {"features": {"x": "number", "t": {"kind": "category", "min_count": 2}}, "max_rejected": 0.5, **ALL_TRAIN}
    manifest = recordmill.prepare(spec, tmp_path, pd.DataFrame({"x": ["1", "2", "bad", "3"], "t": list("aabc")}))
    assert (len(attempts), stored(tmp_path), manifest.rows.read) == (1, [1, 2, 3], 4)
    assert tensors(tmp_path)["t"].tolist() == [2, 2, 1]
    assert len([line for path in (tmp_path / "rejects").iterdir() for line in path.read_text().splitlines()]) == 1


@contextlib.contextmanager
def stuck_job(folder, *flags):
    """Gives a job that is overwriting folder/out, once a worker has stopped in a step, and that worker's process id."""
    spec = "source: a.csv\nsteps: [wait.py:wait]\nfeatures: {x: number}"
    write(folder, {"spec.yaml": spec, "wait.py": WAITING, "a.csv": "x\n" + "7\n" * 600_000 + "9\n"})
    line = command("prepare", folder / "spec.yaml", "--out", folder / "out", "--overwrite", *flags)
    job = subprocess.Popen(
        line,
        env=os.environ | {"SIGNAL": str(folder / "pid")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        while not (folder / "pid").exists() or not (folder / "pid").read_text():
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.05)
        yield job, int((folder / "pid").read_text())
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


def living(session):
    stats = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stats.append((path.parent, path.read_text().rpartition(")")[2].split()))
    return [path for path, fields in stats if int(fields[3]) == session and fields[0] != "Z"]


def listening(session):
    """Returns the addresses, in the kernel's hexadecimal, on which a session's processes accept connections."""
    sockets = set()
    for descriptor in (link for process in living(session) for link in (process / "fd").iterdir()):
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def assert_all_gone(job):
    deadline = time.monotonic() + 30
    while living(job.pid) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not living(job.pid)


needs_proc = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's /proc")
PROCESSES = ("--direct_running_mode=multi_processing", "--direct_num_workers=2")


@needs_proc
def test_ctrl_c_stops_the_job_and_keeps_the_old_folder(out, tmp_path):
    with stuck_job(tmp_path) as (job, _):
        assert listening(job.pid) == set()
        job.send_signal(signal.SIGINT)
        assert (job.wait(30), job.stderr.read().split()[-1]) == (130, "Stopped.")
    assert (stored(out), list(out.glob(".recordmill*"))) == ([1, 2], [])


@needs_proc
def test_kill_leaves_no_worker_and_a_rerun_works(out, tmp_path):
    with stuck_job(tmp_path, *PROCESSES) as (job, _):
        assert (len(living(job.pid)), listening(job.pid)) == (3, set())
        job.kill()
        assert_all_gone(job)
    assert stored(out) == [1, 2]
    recordmill.prepare(SPEC, out, pd.DataFrame({"x": [7]}), overwrite=True)
    assert (stored(out), list(out.glob(".recordmill*"))) == ([7], [])


@needs_proc
def test_a_dead_worker_ends_the_job(out, tmp_path):
    with stuck_job(tmp_path, *PROCESSES) as (job, worker):
        os.kill(worker, signal.SIGKILL)
        assert job.wait(30) == 1
        assert_all_gone(job)
        assert "a worker process died" in job.stderr.read()
    assert stored(out) == [1, 2]


def test_a_full_disk(old_folder, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        out = shutil.copytree(old_folder, disk / "out")
        for rows in (100_000, 10):  # Full while it writes the shards, and while it saves the graph.
            if rows == 10:
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 24_000))
            with fails("is full"):
                recordmill.prepare(SPEC, out, pd.DataFrame({"x": range(rows)}), overwrite=True)
            assert (stored(out), list(out.glob(".recordmill*"))) == ([1, 2], [])
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_an_endless_row_is_refused_in_bounded_memory(tmp_path):
    write(tmp_path, {"spec.yaml": "source: a.csv\nfeatures: {x: text}", "a.csv": 'x,y\n1,2\n"never closed\n'})
    os.truncate(tmp_path / "a.csv", 8 << 30)
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))}
    result = cli("prepare", tmp_path / "spec.yaml", "--out", tmp_path / "out", **capped)
    assert "a.csv, line 3: a row is longer than 64 MiB" in result.stderr
