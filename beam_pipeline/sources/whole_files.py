"""A folder of images or sounds, in which each file is a row."""

from collections.abc import Iterator

import pyarrow as pa

from beam_pipeline.sources.base import Part, Source, block, naming_file
from recordmill_core import limits

FORMAT = "files"
NAMES = r"\.(png|jpe?g|gif|bmp|webp|tiff?|heic|avif|wav|flac|og[ga]|opus|mp3|aiff?|m4a|aac)$"
"""Some of these cannot be decoded. Each is then a rejected row, rather than a file that goes unnoticed."""
_CONTENT = "content"


class WholeFiles(Source):
    """Gives a file's bytes as `content`. Its other columns come from its path."""

    def survey(self, stretch: Part) -> list[Part]:
        return [stretch]

    def read(self, part: Part) -> Iterator[pa.Table]:
        file = part.file
        if not 0 < file.size <= limits.ROW_BYTES:
            reason = f"the file is over {limits.ROW_BYTES >> 20} MiB, the limit" if file.size else "the file is empty"
            yield block(pa.table({_CONTENT: pa.array([], pa.binary())}), 0, 1, bad={0: (reason, "")})
            return
        with naming_file(file), file.open() as opened:
            content = opened.read()
        yield block(pa.table({_CONTENT: pa.array([content], pa.binary())}), 0, 1)
