"""Decodes an image as a viewer shows it, in TensorFlow's own operations, so that serving does just as training did.

TensorFlow's decoder ignores EXIF's orientation and a BMP's palette, and drops transparency. So the few bytes that say
those things are read here. In the patterns, `\\C` is any one byte.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

_BACKGROUND = 128  # Grey shows both black ink and white.
_HEAD_BYTES, _METADATA_BYTES = 1 << 12, 80 << 10
_PNG_WITH_ALPHA = r"\CPNG(?:\C{21}[\x04\x06]|\C*tRNS)\C*"
_BEFORE_EXIF = r"^\C*?(?:Exif\x00\x00|eXIf|EXIF\C{4})(II\*\x00|MM\x00\*)"
_ORIENTATION_TAG, _ENTRY_BYTES, _MOST_ENTRIES = 274, 12, 64
_BMP_HEADER_AT, _BMP_BITS_AT = 14, 28
_GIF_CONTROL, _GIF_PALETTE_AT = b"\x21\xf9\x04", 13
Resize = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # Of an image, to a height and a width.


def _averaged(image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.image.resize(image, size, method="area")


def of_batch(images: tf.Tensor, size: Sequence[int], resize: Resize = _averaged) -> tf.Tensor:
    """Returns RGB floats from 0 to 1. An empty string gives a black image."""

    def of_one(encoded: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            tf.equal(encoded, ""), lambda: tf.zeros([*size, 3]), lambda: resized(encoded, size, resize) / 255
        )

    return tf.clip_by_value(tf.map_fn(of_one, images, fn_output_signature=tf.TensorSpec([*size, 3])), 0, 1)


def middle(image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns the largest middle part of an image that has the proportions of `size`."""
    whole = tf.shape(image)[:2]
    kept = tf.clip_by_value(whole[::-1] * size // size[::-1], 1, whole)
    start = (whole - kept) // 2
    return image[start[0] : start[0] + kept[0], start[1] : start[1] + kept[1]]


def resized(encoded: tf.Tensor, size: Sequence[int], resize: Resize = _averaged) -> tf.Tensor:
    """Returns RGB floats from 0 to 255, upright, and with whatever is transparent shown on grey."""
    orientation = _orientation(encoded)
    is_turned = orientation > 4
    image = _decoded(encoded)
    stored_size = tf.where(is_turned, size[::-1], size)
    image = tf.cond(
        tf.shape(image)[2] == 4,
        lambda: resize(_on_background(image), stored_size),
        lambda: resize(image, stored_size),
    )
    return tf.ensure_shape(tf.cond(orientation > 1, lambda: _upright(image, orientation), lambda: image), [*size, 3])


def are_decodable(images: Sequence[bytes]) -> list[bool]:
    """Tries the graph's own decoder on them all at once and, if it fails, on each half."""
    try:
        _sizes(tf.constant(images, tf.string))
    except tf.errors.OpError:
        half = len(images) // 2
        return are_decodable(images[:half]) + are_decodable(images[half:]) if half else [False]
    return [True] * len(images)


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def _sizes(images: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(
        lambda image: tf.size(_decoded(image)), images, parallel_iterations=1, fn_output_signature=tf.int32
    )


def _decoded(encoded: tf.Tensor) -> tf.Tensor:
    """Returns RGB or RGBA bytes, as they are stored."""
    start = tf.strings.substr(encoded, 0, 2)
    readers = [
        (start == b"BM", lambda: _bmp(encoded)),
        (start == b"GI", lambda: _decode(_gif_on_background(encoded), 3)),
        (start == b"RI", lambda: _decode(encoded, 0)),
        (start == b"\x89P", lambda: _png(encoded)),
    ]
    return tf.ensure_shape(tf.case(readers, lambda: _decode(encoded, 3)), [None, None, None])


def _decode(encoded: tf.Tensor, channels: int) -> tf.Tensor:
    return tf.io.decode_image(encoded, channels=channels, expand_animations=False)


def _head(encoded: tf.Tensor) -> tf.Tensor:
    head = tf.strings.substr(encoded, 0, _HEAD_BYTES)
    return tf.cast(tf.io.decode_raw(head, tf.uint8, fixed_length=_HEAD_BYTES), tf.int32)


def _at(head: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(head, tf.clip_by_value(places, 0, _HEAD_BYTES - 1))


def _png(encoded: tf.Tensor) -> tf.Tensor:
    has_alpha = tf.strings.regex_full_match(tf.strings.substr(encoded, 0, _METADATA_BYTES), _PNG_WITH_ALPHA)
    return tf.cond(has_alpha, lambda: _decode(encoded, 4), lambda: _decode(encoded, 3))


def _bmp(encoded: tf.Tensor) -> tf.Tensor:
    head, image = _head(encoded), _decode(encoded, 0)
    blue_at = _BMP_HEADER_AT + head[_BMP_HEADER_AT] + 4 * tf.range(256)
    palette = tf.cast(_at(head, blue_at[:, None] + [2, 1, 0]), tf.uint8)
    return tf.cond(
        head[_BMP_BITS_AT] == 8, lambda: tf.gather(palette, tf.cast(image[:, :, 0], tf.int32)), lambda: image
    )


def _gif_on_background(encoded: tf.Tensor) -> tf.Tensor:
    """The decoder makes a transparent pixel black. So that colour of the palette is made grey, and opaque."""
    head = _head(encoded)
    after_palette = _GIF_PALETTE_AT + head[10] // 128 * 3 * 2 ** (head[10] % 8 + 1)
    is_control = tf.reduce_all(_at(head, tf.range(_HEAD_BYTES)[:, None] + [0, 1, 2]) == list(_GIF_CONTROL), 1)
    is_control &= tf.range(_HEAD_BYTES) >= after_palette
    control = tf.argmax(is_control, output_type=tf.int32)
    flags, index, frame_flags = tf.unstack(_at(head, control + tf.constant([3, 6, 17])))
    colour_at = tf.where(frame_flags >= 128, control + 18, _GIF_PALETTE_AT) + 3 * index
    is_in_palette = (frame_flags >= 128) | (colour_at < after_palette)
    return tf.cond(
        is_control[control] & (flags % 2 == 1) & is_in_palette,
        lambda: _overwritten(_overwritten(encoded, control + 3, b"\0"), colour_at, bytes([_BACKGROUND] * 3)),
        lambda: tf.identity(encoded),
    )


def _overwritten(encoded: tf.Tensor, place: tf.Tensor, data: bytes) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, place) + data + tf.strings.substr(encoded, place + len(data), -1)


def _on_background(image: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.cast(image[:, :, :3], tf.float32), tf.cast(image[:, :, 3:], tf.float32) / 255
    alpha = tf.where(tf.reduce_max(alpha) > 0, alpha, 1.0)  # Some writers leave a fourth channel unused.
    return alpha * colours + (1 - alpha) * _BACKGROUND


def _orientation(encoded: tf.Tensor) -> tf.Tensor:
    """Returns EXIF's number, from 1 to 8; less where there is none."""
    is_webp = tf.strings.substr(encoded, 0, 2) == b"RI"  # It alone keeps EXIF after the pixels.
    searched = tf.strings.substr(encoded, 0, tf.where(is_webp, -1, _METADATA_BYTES))
    tiff = tf.strings.regex_replace(searched, _BEFORE_EXIF, r"\1", replace_global=False)
    has_exif = tf.strings.length(tiff) < tf.strings.length(searched)
    return tf.cond(has_exif, lambda: _tagged_orientation(tiff), lambda: tf.constant(0))


def _tagged_orientation(tiff: tf.Tensor) -> tf.Tensor:
    is_big_endian = tf.strings.substr(tiff, 0, 1) == b"M"

    def shorts(head: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        first, second = _at(head, places), _at(head, places + 1)
        return tf.where(is_big_endian, 256 * first + second, first + 256 * second)

    # EXIF lies within 64 KiB, so the low half of the directory's offset is all of it.
    offset = shorts(_head(tiff), tf.where(is_big_endian, 6, 4))
    directory = _head(tf.strings.substr(tiff, tf.minimum(offset, tf.strings.length(tiff)), _HEAD_BYTES))
    entries = 2 + _ENTRY_BYTES * tf.range(tf.minimum(shorts(directory, tf.constant(0)), _MOST_ENTRIES))
    values = shorts(directory, entries + 8)
    return tf.reduce_max(tf.where((shorts(directory, entries) == _ORIENTATION_TAG) & (values <= 8), values, 0))


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    image = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    # By orientation: whether the rows, and the columns, are then in reverse.
    reversals = tf.constant([[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [0, 1], [1, 1], [1, 0]])
    return tf.reverse(image, tf.where(reversals[orientation])[:, 0])
