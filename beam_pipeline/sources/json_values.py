"""Streams JSON that is not one object a line, as an array or indented objects are, and lays it out that way."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_pipeline.sources.base import File
from beam_pipeline.sources.lines import is_escaped
from recordmill_core import limits
from recordmill_core.errors import Error

_SPACES = b" \t\r\n"


def as_lines(stream: pa.NativeFile, is_array: bool, chunk_bytes: int, file: File) -> Iterator[bytes]:
    """Yields chunks of whole lines. The stream starts after the array's opening bracket, if it has one."""
    rest, is_open = b"", is_array
    while more := stream.read(max(chunk_bytes, len(rest))):
        data = rest + more
        if is_array and not is_open:
            rest = data.strip(_SPACES)
        else:
            ends, is_closed = _ends(data, is_array)
            if len(ends):
                yield _laid_out(data, ends, is_array)
            rest, is_open = data[ends[-1] + 1 :] if len(ends) else data, is_open and not is_closed
        if is_array and not is_open and rest.strip(_SPACES):
            raise Error(f"{file} goes on after its JSON array. Save it as one array, or with an object on each line.")
        if len(rest) > limits.ROW_BYTES:
            raise Error(f"{file}: a JSON value is longer than {limits.ROW_BYTES >> 20} MiB, the limit.")
    if is_open or rest.strip(_SPACES):
        raise Error(f"{file} ends in the middle of its JSON. It may be cut short, or have a stray quote or bracket.")


def _ends(data: bytes, is_array: bool) -> tuple[np.ndarray, bool]:
    """Returns where each value ends, and whether the array does. In an array that is the comma or bracket after it."""
    codes = np.frombuffer(data, np.uint8)
    folded = codes | 0x20  # Makes each square bracket a curly one.
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord(",")) | (codes == ord('"')))
    is_quote = codes[places] == ord('"')
    is_quote[is_quote.nonzero()] = ~is_escaped(codes, places[is_quote])
    places = places[~np.logical_xor.accumulate(is_quote)]
    steps = (folded[places] == ord("{")).view(np.int8) - (folded[places] == ord("}")).view(np.int8)
    depths = np.cumsum(steps, dtype=np.int32)
    if not is_array:
        return places[(depths == 0) & (steps < 0)], False
    closings = places[depths < 0][:1]
    commas = places[(depths == 0) & (codes[places] == ord(","))]
    return (np.append(commas[commas < closings[0]], closings), True) if len(closings) else (commas, False)


def _laid_out(data: bytes, ends: np.ndarray, is_array: bool) -> bytes:
    """A line break becomes a tab: harmless between values, and as wrong inside a string as it was."""
    codes = np.frombuffer(data[: ends[-1] + 1].translate(bytes.maketrans(b"\r\n", b"\t\t")), np.uint8).copy()
    if not is_array:
        return np.insert(codes, ends + 1, ord("\n")).tobytes()
    codes[ends] = ord("\n")
    return codes.tobytes()
