"""Chooses tf.Transform's temporary folder, which is the one place that TensorFlow reaches by itself."""

import contextlib
import os
from collections.abc import Iterator

from beam_pipeline.runner.flags import Flags
from recordmill_core import files, stores, temporary
from recordmill_core.errors import Error, LeftRunning
from recordmill_core.folder.scratch import Scratch


def choose_temp_folder(flags: Flags, scratch: Scratch) -> str:
    """Returns a folder that is this job's alone, and that all its workers share."""
    base = "" if flags.is_local else flags.temp_location
    if flags.is_local and not files.is_local(scratch.root):
        base = temporary.folder()
    folder = files.join(base, f"recordmill-{scratch.id}") if base else scratch.temp("transform")
    if not files.is_local(folder) and (not folder.startswith("gs://") or os.environ.get(stores.EMULATOR)):
        raise Error(
            f"tf.Transform cannot keep its files in {stores.bucket_of(folder)}: TensorFlow reaches disks and Cloud "
            "Storage itself, but no other store or emulator. Pass a --temp_location that it and the workers can reach."
        )
    return folder


@contextlib.contextmanager
def temp_folder(flags: Flags, scratch: Scratch) -> Iterator[str]:
    """Gives that folder, and clears it if the job fails. A job that succeeds clears it in its last step."""
    folder = choose_temp_folder(flags, scratch)
    try:
        yield folder
    except LeftRunning:
        raise
    except BaseException:
        with contextlib.suppress(OSError, Error):
            files.delete_tree(folder)
        raise
