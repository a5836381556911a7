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

_LF, _CR = 10, 13


@dataclass(frozen=True)
class Syntax:
    """The characters that part and quote cells. JSON Lines has neither."""

    delimiter: str = ""
    quote: str = ""

    @property
    def spaces(self) -> str:
        return "" if self.delimiter == " " else " \t".replace(self.delimiter, "")

    @property
    def empty_line(self) -> str:
        return "^" + _any_of(self.spaces + "\r\n") + "*$"

    @property
    def blank_row(self) -> str:
        """A pattern for a row with nothing in its cells."""
        space, mark, quote = (_any_of(text) for text in (self.spaces + "\r\n", self.delimiter, self.quote))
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


class Rows:
    """The rows of text that starts and ends at line ends. `inside` says that it starts within a quoted cell."""

    def __init__(self, data: bytes, syntax: Syntax, inside: bool = False) -> None:
        self._data, self._syntax, self._starts_inside = data, syntax, inside
        self._bytes = np.frombuffer(data, np.uint8)
        self._is_space, self._is_edge = _table(syntax.spaces), _table(syntax.delimiter + "\r\n")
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
        may_be_blank = _table(self._syntax.spaces + self._syntax.delimiter + self._syntax.quote + "\r\n")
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
        starts, ends = [self.offsets[:-1][dropped]], [self.offsets[1:][dropped]]
        if any(space.encode() in self._data for space in self._syntax.spaces):
            is_edge = (self._bytes == ord(self._syntax.delimiter)) | (self._bytes == _LF) | (self._bytes == _CR)
            edges = np.flatnonzero(is_edge)
            edges = np.concatenate([[-1], edges[~self._is_inside(edges)], [len(self._bytes)]])
            starts += [edges + 1, self._skip_spaces(edges - 1, -1) + 1]
            ends += [self._skip_spaces(edges + 1, 1), edges]
        first, lengths = np.concatenate(starts), np.concatenate(ends) - np.concatenate(starts)
        if not lengths.any():
            return self.finished()
        kept = np.ones(len(self._bytes), bool)
        kept[np.repeat(first, lengths) + arrays.ranks(lengths)] = False
        return self.finished()[kept[: self.offsets[-1]]]
