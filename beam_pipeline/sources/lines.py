"""Finds where the rows of delimited text begin and end, with NumPy.

Quotes are handled a run at a time. A run of even length changes nothing. An odd run at the start of a cell opens or
closes a quoted cell. Any other odd run leaves the reader outside quotes, whether it closes a cell or is a stray, as in
`5" pipe`. So the state after a run is the parity of the runs of the second sort since the last of the third.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from recordmill_core import arrays

_LF, _CR, _BACKSLASH = 10, 13, 92


@dataclass(frozen=True)
class Syntax:
    """The characters that part and quote cells. JSON Lines has neither."""

    delimiter: str = ""
    quote: str = ""
    has_escapes: bool = False
    """Whether a backslash stands before each quote and backslash in a quoted cell, as Spark and R write them."""
    is_aligned: bool = False
    """Whether any run of spaces and tabs is one delimiter."""

    @property
    def spaces(self) -> str:
        return "" if self.delimiter == " " else " \t".replace(self.delimiter, "")

    @property
    def delimiters(self) -> str:
        return " \t" if self.is_aligned else self.delimiter

    @property
    def escaped_row(self) -> str:
        """A pattern for a sound row with escapes."""
        mark, quote = _any_of(self.delimiters), _any_of(self.quote)
        cell = rf"(?:{quote}(?:[^\\{quote[1:]}|\\.)*{quote}|[^{quote[1:-1]}{mark[1:]}*)"
        return rf"^{cell}(?:{mark}{cell})*\s*$"

    @property
    def empty_line(self) -> str:
        return "^" + _any_of(self.spaces + " \t" * self.is_aligned + "\r\n") + "*$"

    @property
    def blank_row(self) -> str:
        """A pattern for a row with nothing in its cells."""
        space, mark, quote = (_any_of(text) for text in (self.spaces + "\r\n", self.delimiters, self.quote))
        cell = f"{space}*(?:{quote}{quote}{space}*)?" if self.quote else f"{space}*"
        return f"^(?:{space}*|{cell}(?:{mark}{cell})+)$" if self.delimiter else self.empty_line


def _any_of(characters: str) -> str:
    return "[" + "".join(f"\\x{ord(character):02x}" for character in characters) + "]"


@functools.cache
def _table(characters: str) -> np.ndarray:
    return np.isin(np.arange(256), list(characters.encode()))


def whole_lines(data: bytes) -> int:
    """Returns how many bytes are sure to be whole lines. A last CR may yet be followed by LF."""
    end = data.rfind(b"\n") + 1
    return max(end, data.rfind(b"\r", end, len(data) - 1) + 1)


def _escapes(codes: np.ndarray) -> np.ndarray:
    """Returns where a backslash escapes the next byte: at the first, third and so on of a run of them."""
    places = np.flatnonzero(codes == _BACKSLASH)
    firsts = np.flatnonzero(np.diff(places, prepend=-2) > 1)
    return places[arrays.ranks(np.diff(firsts, append=len(places))) % 2 == 0]


def is_escaped(codes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Marks the places in some bytes that a backslash escapes."""
    return np.isin(places, _escapes(codes) + 1, kind="table")


class Rows:
    """The rows of text that starts and ends at line ends. `inside` says that it starts within a quoted cell.

    `escaping` marks the bytes among which backslashes escape, where that is not true of the whole file.
    """

    def __init__(self, data: bytes, syntax: Syntax, inside: bool = False, escaping: np.ndarray | None = None) -> None:
        self._data, self._syntax, self._starts_inside = data, syntax, inside
        self._bytes, self._doubled_backslashes = np.frombuffer(data, np.uint8), np.empty(0, np.int64)
        if syntax.quote and (syntax.has_escapes or escaping is not None):
            self._double_escaped_quotes(escaping)
        self._is_space, self._is_edge = _table(syntax.spaces), _table(syntax.delimiters + "\r\n")
        self._find_quotes()
        line_ends = self._line_ends()
        closing = np.flatnonzero(~self._is_inside(line_ends - 1))
        self.line_count = len(line_ends)
        self.ends_inside = bool(self._states[-1])
        self.offsets = np.concatenate([[0], line_ends[closing]])
        """Where each finished row starts, and the last one ends."""
        self.lines = np.concatenate([[0], closing + 1])
        """How many lines come before each offset."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def text(self, row: int) -> str:
        return self._data[self.offsets[row] : self.offsets[row + 1]].decode().rstrip("\r\n")

    def finished(self) -> np.ndarray:
        return self._bytes[: self.offsets[-1]]

    def _double_escaped_quotes(self, escaping: np.ndarray | None) -> None:
        """Two quotes take the room of a backslash and a quote, so no offset moves."""
        places = _escapes(self._bytes[:-1])
        places = places if escaping is None else places[escaping[places]]
        self._doubled_backslashes = places[self._bytes[places + 1] == _BACKSLASH]
        self._bytes = self._bytes.copy()
        self._bytes[places[self._bytes[places + 1] == ord(self._syntax.quote)]] = ord(self._syntax.quote)

    def with_escapes_where_needed(self) -> "Rows":
        """Returns the same rows, with escapes read in each line that is sound only with them."""
        rows = (wrong := self.misquoted())[wrong < len(self)]
        if not len(rows) or self._syntax.has_escapes or b"\\" not in self._data:
            return self
        chosen = np.zeros(len(self), bool)
        texts = arrays.pack(self._data, self.offsets).take(rows)
        chosen[rows] = arrays.mask(pc.match_substring_regex(texts, self._syntax.escaped_row))
        escaping = np.repeat(chosen & (np.diff(self.lines) == 1), np.diff(self.offsets))
        return Rows(self._data, self._syntax, escaping=np.pad(escaping, (0, len(self._data) - len(escaping))))

    def swallowing(self, width: int) -> np.ndarray:
        """Returns the rows of several lines whose first and last would each be a whole row, but for the quotes."""
        if not len(rows := np.flatnonzero(np.diff(self.lines) > 1)):
            return rows
        delimiters = np.flatnonzero(self._bytes == ord(self._syntax.delimiter))
        widths = np.diff(np.searchsorted(delimiters, self._line_ends()), prepend=0) + 1
        return np.asarray(rows[(widths[self.lines[rows]] == width) & (widths[self.lines[rows + 1] - 1] == width)])

    def _line_ends(self) -> np.ndarray:
        is_end = self._bytes == _LF
        if b"\r" in self._data:
            returns = np.flatnonzero(self._bytes == _CR)
            is_end[returns[self._bytes.take(returns + 1, mode="clip") != _LF]] = True
        is_end[-1:] = True
        return np.flatnonzero(is_end) + 1

    def _skip_spaces(self, positions: np.ndarray, step: int) -> np.ndarray:
        """Moves each position in one direction until it is off the spaces, in windows that double."""
        positions, width = positions.copy(), 1
        active = np.flatnonzero(self._is_space[self._bytes.take(positions, mode="clip")])
        while len(active):
            window = positions[active, None] + step * np.arange(width)
            stops = ~self._is_space[self._bytes.take(window, mode="clip")] | self._is_off(window)
            stopped = stops.any(1)
            positions[active] += step * np.where(stopped, stops.argmax(1), width)
            active, width = active[~stopped], min(2 * width, 1 << 16)
        return positions

    def _is_off(self, positions: np.ndarray) -> np.ndarray:
        return (positions < 0) | (positions >= len(self._bytes))

    def _meets_edge(self, positions: np.ndarray, step: int) -> np.ndarray:
        """Tells whether only spaces lie between each position and the edge of its cell."""
        positions = self._skip_spaces(positions, step)
        return self._is_edge[self._bytes.take(positions, mode="clip")] | self._is_off(positions)

    def _find_quotes(self) -> None:
        self._runs = self._closers = np.empty(0, np.int64)
        self._states = np.array([self._starts_inside])
        if not self._syntax.quote or self._syntax.quote.encode() not in self._data:
            return
        quotes = np.flatnonzero(self._bytes == ord(self._syntax.quote))
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        self._runs, lengths = quotes[firsts], np.diff(firsts, append=len(quotes))
        odd, at_start = (lengths & 1).astype(bool), self._meets_edge(self._runs - 1, -1)
        toggles = np.cumsum(odd & at_start) + self._starts_inside
        after = ((toggles - np.maximum.accumulate(np.where(odd & ~at_start, toggles, 0))) & 1).astype(bool)
        self._states = np.concatenate([self._states, after])
        self._closers = (self._runs + lengths)[~after & (self._states[:-1] | at_start)]

    def _is_inside(self, positions: np.ndarray) -> np.ndarray:
        return self._states[np.searchsorted(self._runs, positions, side="right")]

    def blank(self, with_delimiters: bool = True) -> np.ndarray:
        """Marks the rows that have nothing in their cells: empty lines and, `with_delimiters`, those like `,,,`."""
        pattern = self._syntax.blank_row if with_delimiters else self._syntax.empty_line
        may_be_blank = _table(self._syntax.spaces + self._syntax.delimiters + self._syntax.quote + "\r\n")
        blank = may_be_blank[self._bytes[self.offsets[:-1]]]
        if blank.any():
            rows = arrays.pack(self._data, self.offsets).filter(blank)
            blank[np.flatnonzero(blank)] = arrays.mask(pc.match_substring_regex(rows, pattern))
        return blank

    def misquoted(self) -> np.ndarray:
        """Returns the rows, the unfinished one too, in which text follows a closing quote."""
        wrong = self._closers[~self._meets_edge(self._closers, 1)]
        return np.unique(np.searchsorted(self.offsets, wrong, side="right") - 1)

    def cleaned(self, dropped: np.ndarray) -> np.ndarray:
        """Returns the finished rows that are not marked, without the spaces around their cells."""
        escapes = self._doubled_backslashes[self._is_inside(self._doubled_backslashes)]
        starts, ends = [self.offsets[:-1][dropped], escapes], [self.offsets[1:][dropped], escapes + 1]
        cleaned = self._bytes
        if self._syntax.is_aligned:
            cleaned = cleaned.copy()
            run_starts, run_ends = self._runs_of_spaces()
            beside = np.stack([run_starts - 1, run_ends])
            is_outer = (_table("\r\n")[cleaned.take(beside, mode="clip")] | self._is_off(beside)).any(0)
            cleaned[run_starts] = ord(" ")
            starts, ends = [*starts, run_starts + ~is_outer], [*ends, run_ends]
        if any(space.encode() in self._data for space in self._syntax.spaces):
            is_edge = (self._bytes == ord(self._syntax.delimiter)) | (self._bytes == _LF) | (self._bytes == _CR)
            edges = np.flatnonzero(is_edge)
            edges = np.concatenate([[-1], edges[~self._is_inside(edges)], [len(self._bytes)]])
            starts += [edges + 1, self._skip_spaces(edges - 1, -1) + 1]
            ends += [self._skip_spaces(edges + 1, 1), edges]
        first, lengths = np.concatenate(starts), np.concatenate(ends) - np.concatenate(starts)
        if not lengths.any():
            return cleaned[: self.offsets[-1]]
        kept = np.ones(len(self._bytes), bool)
        kept[np.repeat(first, lengths) + arrays.ranks(lengths)] = False
        return np.asarray(cleaned[: self.offsets[-1]][kept[: self.offsets[-1]]])

    def _runs_of_spaces(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each run outside quotes starts and ends."""
        is_space = (self._bytes == ord(" ")) | (self._bytes == ord("\t"))
        starts, ends = np.flatnonzero(np.diff(is_space, prepend=False, append=False)).reshape(-1, 2).T
        is_outside = ~self._is_inside(starts)
        return starts[is_outside], ends[is_outside]
