"""What a source is given, and what it gives back."""

import abc
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from beam_pipeline.sources import archives
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.options import SourceOptions
from recordmill_core import arrays, compression, files
from recordmill_core.errors import Error, StoreError, raise_if_passing

# A block is a table of cells, with these columns beside them. No header can hold the names.
FILE = "\0file"  # The file's index.
ROW = "\0row"  # The row's place in its file, from 0.
LINE = "\0line"  # The line that it starts on, from 1, in text files.
ROW_HASH = "\0row_hash"  # A hash of the file and the place.
RECORD_HASH = "\0record_hash"  # The same, but equal for the rows that were exploded from one record.
FAULT = "\0fault"  # Why the row could not be read at all; its cells are then null.
RAW = "\0raw"  # The start of such a row's text.
ORIGIN = (FILE, ROW, LINE, ROW_HASH, RECORD_HASH, FAULT, RAW)


@dataclass(frozen=True)
class File:
    """One file of a source, as it was when it was listed."""

    path: str
    size: int
    format: str
    index: int = 0
    salt: int = 0
    """Tells this file's rows from those at the same places in others."""
    split: str | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    """The columns that its path gives."""
    title: str = ""
    """What to call a file that the user never named."""
    stamp: files.Stamp | None = None
    """What the file was when it was listed."""
    member: str = ""
    """Its path inside the zip archive at `path`, if it is in one."""
    table: pa.Table | None = field(default=None, compare=False)
    """The rows themselves, where they never leave this process."""

    def __str__(self) -> str:
        return self.title or (files.join(self.path, self.member) if self.member else self.path)

    def open(self) -> pa.NativeFile:
        """Opens it for random access."""
        if self.member:
            return archives.open_input(self.path, self.stamp, self.member)
        return files.open_input(self.path, self.stamp)

    @contextlib.contextmanager
    def open_unpacked(self) -> Iterator[pa.NativeFile]:
        """Opens it to be read from its start, with any compression undone."""
        opening = (
            archives.open_stream(self.path, self.stamp, self.member) if self.member else files.open_unzipped(self.path)
        )
        with opening as stream:
            is_plain = isinstance(stream, pa.OSFile)
            yield stream if is_plain else pa.PythonFile(compression.Bounded(stream, self, self.size), "r")

    def can_be_cut(self) -> bool:
        """Tells whether a worker can start reading in its middle."""
        return not self.member and files.can_be_cut(self.path, self.stamp)

    def check_unchanged(self) -> None:
        if self.stamp and files.stamp(self.path) != self.stamp:
            raise Error(
                f"{self} was changed or replaced while the job was reading it. Run it again, once it is at rest."
            )

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Stops a job whose file changes under it, which would otherwise read a mixture, or blame the file's form."""
        try:
            yield
        except StoreError:
            raise
        except Exception:
            self.check_unchanged()
            raise
        self.check_unchanged()


@dataclass(frozen=True)
class Part:
    """Whole rows of a file: by default, all of them."""

    file: File
    start: int = 0
    end: int | None = None
    first_row: int = 0
    first_line: int = 1
    plan: Any = None
    """What the source decided about the whole file."""

    @property
    def size(self) -> int:
        return (self.file.size if self.end is None else self.end) - self.start


class Source(abc.ABC):
    """Reads one format.

    A large file is cut in three steps, so that workers share the work: `ranges` names stretches of it, `survey` looks
    at each, and `parts` joins what they found into parts whose row numbers are exact.
    """

    has_schema: ClassVar[bool] = True
    """Whether a file declares its columns. Where it does not, an absent column is a missing value."""
    wraps_values: ClassVar[bool] = False
    """Whether single values come as lists of one."""

    def __init__(self, options: SourceOptions, selection: ColumnSelection, block_bytes: int) -> None:
        self.options, self.selection, self.block_bytes = options, selection, block_bytes

    @abc.abstractmethod
    def read(self, part: Part) -> Iterator[pa.Table]:
        """Yields the part's rows, as made by `block`."""

    def ranges(self, file: File) -> list[Part]:
        return [Part(file)]

    @abc.abstractmethod
    def survey(self, stretch: Part) -> Any: ...

    def parts(self, surveys: Sequence[Any]) -> list[Part]:
        return [part for parts in surveys for part in parts]

    def decide(self, part: Part) -> tuple[Part, dict[str, Any]]:
        """Returns the part with its `plan`, and the decisions about its file that the manifest records."""
        return part, {}

    def class_names(self, file: File) -> dict[str, list[str]]:
        """Returns the classes of the columns that hold positions, where the file's metadata names them."""
        return {}

    def first_rows(self, file: File) -> list[list[str]]:
        """Returns, as text, the row that is taken for the header and some below it; none where names are no row."""
        return []

    def scattered(self, file: File, count: int) -> list[Part]:
        """Returns about `count` parts from all over a large file, for a sample. Their row numbers need not be true."""
        parts = self.parts([self.survey(stretch) for stretch in self.ranges(file)])
        return (
            [parts[index] for index in np.unique(np.linspace(0, len(parts) - 1, count).round().astype(int))]
            if parts
            else []
        )


def block(
    cells: pa.Table,
    first_row: int,
    count: int,
    lines: np.ndarray | None = None,
    bad: Mapping[int, tuple[str | None, str]] = {},
) -> pa.Table:
    """Makes a block of `count` rows. `bad` gives the reason and text of each row that `cells` leaves out.

    One with no reason is a sound row in which every cell is missing.
    """
    faults = raw = pa.nulls(count, pa.string())
    if bad:
        is_bad = np.zeros(count, bool)
        is_bad[list(bad)] = True
        if cells.num_columns:
            cells = cells.take(arrays.spread(~is_bad))
        reasons, texts = zip(*(bad[row] for row in sorted(bad)), strict=True)
        which = arrays.spread(is_bad)
        faults, raw = pa.array(reasons, pa.string()).take(which), pa.array([text[:200] for text in texts]).take(which)
    origin = [np.arange(first_row, first_row + count), pa.nulls(count, pa.int64()) if lines is None else lines]
    return pa.table([*cells.columns, *origin, faults, raw], [*cells.column_names, ROW, LINE, FAULT, RAW])


@contextlib.contextmanager
def naming_file(file: File, verb: str = "read") -> Iterator[None]:
    """Blames the file for what goes wrong in reading it, unless that is a fault of the disk's that may pass."""
    try:
        yield
    except (OSError, pa.ArrowException, *compression.DAMAGE, *archives.DAMAGE) as error:
        raise_if_passing(error, file.path)
        cause = "" if getattr(error, "errno", None) else "; it may be damaged or cut short"
        raise Error(f"{file} cannot be {verb}{cause}: {error}") from None


@contextlib.contextmanager
def open_part(part: Part, encoding: str = "utf-8") -> Iterator[pa.NativeFile]:
    """Opens a part's bytes, unzipped and as UTF-8, and names the file in whatever goes wrong."""
    try:
        with naming_file(part.file):
            if part.end is None:
                with part.file.open_unpacked() as stream:
                    yield pa.transcoding_input_stream(stream, encoding, "utf-8")
            else:
                with part.file.open() as file:
                    yield file.get_stream(part.start, part.size)
    except UnicodeError as error:
        raise Error(f"{part.file} is not {encoding} text ({error}). Set source.encoding to its encoding.") from None


def join_parts(parts: Sequence[Part], size: int) -> list[Part]:
    """Joins neighbouring parts of one file until each has about `size` bytes."""
    joined: list[Part] = []
    for part in parts:
        if joined and joined[-1].size + part.size // 2 < size:
            joined[-1] = dataclasses.replace(joined[-1], end=part.end)
        else:
            joined.append(part)
    return joined
