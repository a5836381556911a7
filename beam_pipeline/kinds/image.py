"""The `image` kind."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, Fitted, FittedField, Graph, Hints, Outputs
from beam_pipeline.kinds.encodable import RAW, Encodable
from beam_pipeline.kinds.measures import FieldStatistics
from beam_pipeline.kinds.media import Content, Media
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays, limits
from recordmill_core.folder.tensors import Encoding, Tensor
from recordmill_core.process import import_tensorflow

_Side = Annotated[int, Field(ge=1, le=4096)]
_MEASURED = 32
_NO_IMAGE = "it is not a whole JPEG, PNG, GIF, BMP or WebP image"


def _fault_in_header(encoded: bytes) -> str:
    import PIL.Image

    too_large = f"the image has more than {limits.IMAGE_PIXELS:,} pixels, the limit"
    try:
        with PIL.Image.open(io.BytesIO(encoded)) as image:
            return too_large if image.width * image.height > limits.IMAGE_PIXELS else ""
    except PIL.Image.DecompressionBombError:
        return too_large
    except (OSError, ValueError, SyntaxError):
        return _NO_IMAGE


def _dimensions(encoded: bytes | None) -> tuple[float, float]:
    """Reads them from the header of an image that has been found readable."""
    import PIL.Image

    return PIL.Image.open(io.BytesIO(encoded)).size if encoded else (np.nan, np.nan)


class Image(Media, Encodable):
    """An encoded image, or the path of one. The graph gives RGB floats from 0 to 1, or an encoder's vector."""

    kind: Literal["image"] = "image"
    size: _Side | tuple[_Side, _Side] = 64
    """The side of a square, or [height, width]. With an `encoder`, the default is that one's own."""
    longest_side: SkipJsonSchema[int | None] = Field(None, exclude=True)
    """Of some of the sample's images."""

    @property
    def sides(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    def fetch_encoder(self, name: str, data_folder: str) -> Encoding:
        from recordmill_core.pretrained.fetching import fetch_image

        stated_size = self.sides if "size" in self.model_fields_set else None
        return fetch_image(name, data_folder, stated_size, self.longest_side)

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        kind = super().infer_options(sample, hints)
        if not self.encoder or self.encoding:
            return kind
        images = kind.read(sample.take(np.arange(0, len(sample), 1 + len(sample) // _MEASURED)), Faults()).drop_null()
        sides = [max(_dimensions(image)) for image in images.to_pylist()]
        return kind.model_copy(update={"longest_side": max(sides, default=None)})

    def to_store(self, contents: Sequence[bytes]) -> list[Content]:
        """Tries the graph's own decoder, once the headers have shown that the images are not too large for it."""
        import_tensorflow()
        from recordmill_core import pixels

        reasons = list(map(_fault_in_header, contents))
        tried = [row for row, reason in enumerate(reasons) if not reason]
        for row, is_decodable in zip(tried, pixels.are_decodable([contents[row] for row in tried]), strict=True):
            reasons[row] = "" if is_decodable else _NO_IMAGE
        return [Content(None if reason else data, reason) for data, reason in zip(contents, reasons, strict=True)]

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        widths, heights = np.array(list(map(_dimensions, values.to_pylist()))).reshape(-1, 2).T
        return {"width": widths, "height": heights, "size in bytes": arrays.numpy(pc.binary_length(values))}

    def fit(self, statistics: FieldStatistics) -> Fitted:
        main = self.encoded_tensors(MAIN) if self.encoding else {MAIN: Tensor(role="image", shape=[*self.sides, 3])}
        return Fitted(tensors=main | {MISSING: MISSING_FLAG})

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        from recordmill_core import pixels

        missing = {MISSING: tf.cast(tf.equal(field.values, ""), tf.float32)}
        if self.encoding:
            return missing | {MAIN: graph.encoded(field.name), RAW: tf.identity(field.values)}
        return missing | {MAIN: pixels.of_batch(field.values, self.sides)}
