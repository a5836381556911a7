"""Images as cameras and editors save them, against what Pillow shows."""

import io

import numpy as np
import PIL.Image
import PIL.ImageOps
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from exported import IMAGES, SIZE
from helpers import ALL_TRAIN, read_cells, tensors, write

import recordmill
from recordmill_core import pixels


def shown(encoded):
    image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(encoded))).convert("RGBA")
    flat = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, (128, 128, 128)), image)
    return tf.image.resize(np.asarray(flat)[:, :, :3], SIZE, method="area").numpy()


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_decoded_as_it_is_shown(name):
    np.testing.assert_allclose(pixels.resized(tf.constant(IMAGES[name]), SIZE), shown(IMAGES[name]), atol=2)


def test_the_graph_that_is_served_does_the_same(tmp_path):
    rows = [{"photo": encoded} for encoded in IMAGES.values()]
    recordmill.prepare(
        {"features": {"photo": {"kind": "image", "size": SIZE}}, **ALL_TRAIN}, tmp_path / "out", data=rows
    )
    np.testing.assert_allclose(255 * tensors(tmp_path / "out")["photo"], list(map(shown, IMAGES.values())), atol=2)


def test_a_hugging_face_image_has_bytes_or_a_path(tmp_path):
    write(tmp_path, {"a.bmp": IMAGES["BMP"]})
    cells = [{"bytes": None, "path": "a.bmp"}, {"bytes": IMAGES["CMYK"], "path": "gone.jpg"}, None]
    pq.write_table(pa.table({"x": [*cells, {"bytes": None, "path": "gone.jpg"}]}), tmp_path / "in.parquet")
    columns, (reject,) = read_cells(tmp_path / "in.parquet", {"x": "image"})
    assert columns["x"] == [IMAGES["BMP"], IMAGES["CMYK"], None]
    assert "does not exist" in reject["reason"]
