"""Runs the user's steps in processes of their own, for steps that hold the GIL.

Beam's own multi-process mode would open ports on every interface, without authentication. These talk over a private
pair of sockets, and end when the job does, even if it is killed.
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa

from beam_pipeline.rows.steps import run_steps
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.options import FunctionRef


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C is the launcher's to handle.
            )

    def run_steps(self, *arguments: object) -> tuple[np.ndarray, pd.DataFrame]:
        request = cloudpickle.dumps(arguments)
        try:
            self._connection.send_bytes(request)
            result: tuple[np.ndarray, pd.DataFrame] | Error = cloudpickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise Error(
                f"a worker process died with status {self.process.wait()}; it may have run out of memory. "
                "Nothing was replaced."
            ) from None
        if isinstance(result, Error):
            raise result
        return result


_pools: dict[str, queue.SimpleQueue[_Worker]] = {}


@contextlib.contextmanager
def started(count: int) -> Iterator[str | None]:
    """Starts this many processes, and gives the name by which a job's threads find them; None, if there are none."""
    name, workers = uuid.uuid4().hex, [_Worker() for _ in range(count)]
    _pools[name] = queue.SimpleQueue()
    for worker in workers:
        _pools[name].put(worker)
    try:
        yield name if workers else None
    finally:
        del _pools[name]
        for worker in workers:
            worker.process.kill()
            worker.process.wait()


def run(
    pool: str | None, steps: Sequence[FunctionRef], code: Code, columns: Mapping[str, pa.Array], fixed: Collection[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Calls `run_steps`: in an idle process of the named pool or, without one, here."""
    if pool is None:
        return run_steps(steps, code, columns, fixed)
    idle = _pools[pool]
    worker = idle.get()
    try:
        return worker.run_steps(steps, code, columns, fixed)
    finally:
        idle.put(worker)


def _serve(connection: Connection) -> None:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """Ends the process when the job is gone, though a step may still be running."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            result: object = run_steps(*cloudpickle.loads(requests.get()))
        except Error as error:
            result = error
        connection.send_bytes(cloudpickle.dumps(result))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
