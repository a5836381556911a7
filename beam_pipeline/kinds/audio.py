"""The `audio` kind."""

from __future__ import annotations

import collections
import contextlib
import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Hints, Outputs
from beam_pipeline.kinds.measures import FieldStatistics, Measure
from beam_pipeline.kinds.media import Content, Media
from beam_pipeline.kinds.tokens import length_counts
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import Tensor

if TYPE_CHECKING:
    import tensorflow as tf

_MASK = "_mask"
_USUAL_RATE, _LOWEST_RATE, _LONGEST_SECONDS = 16_000, 4000, 30
_FRAMES_PER_SECOND, _WINDOW_SECONDS, _BANDS, _LOWEST_HERTZ = 100, 0.025, 40, 20
_SILENCE = 1e-6
_WAV_HEADER_BYTES, _SAMPLE_BYTES = 44, 2
_CLIPS_SAMPLED, _READ_VALUES = 20, 1 << 22
_NO_SOUND = "it is not a whole WAV, FLAC, Ogg or MP3 sound"


class Audio(Media):
    """A sound, or the path of one. The records hold it as mono 16-bit WAV, and the graph gives log-mel frames."""

    kind: Literal["audio"] = "audio"
    rate: Annotated[int, Field(ge=_LOWEST_RATE, le=96_000)] | None = None
    """Samples a second; by default that of most clips, up to 16,000."""
    seconds: Annotated[float, Field(ge=0.01, le=300)] | None = None
    """How long a clip is padded or cut to; by default enough for nearly every training clip, up to 30."""

    @property
    def reading_options(self) -> tuple[object, ...]:
        return *super().reading_options, self.rate, self.seconds

    @property
    def _rate(self) -> int:
        return self.rate or _USUAL_RATE

    @property
    def _hop(self) -> int:
        """The samples from one frame to the next."""
        return self._rate // _FRAMES_PER_SECOND

    @property
    def _most_samples(self) -> int:
        return math.ceil(self._rate * (self.seconds or _LONGEST_SECONDS))

    @property
    def growth(self) -> int:
        return _SAMPLE_BYTES * self._most_samples

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        import soundfile

        kind, rates = super().infer_options(sample, hints), collections.Counter[int]()
        if self.rate:
            return kind
        few = sample.drop_null()[:_CLIPS_SAMPLED]
        for data, _ in kind.contents(few, itertools.repeat([kind.folder or ""]), Faults()):
            with contextlib.suppress(soundfile.SoundFileError):
                rates[soundfile.info(io.BytesIO(data or b"")).samplerate] += 1
        usual = max(rates, key=lambda rate: (rates[rate], rate), default=_USUAL_RATE)
        return kind.with_inferred(rate=int(np.clip(usual, _LOWEST_RATE, _USUAL_RATE)))

    def to_store(self, contents: Sequence[bytes]) -> list[Content]:
        return list(map(self._as_wav, contents))

    def _as_wav(self, encoded: bytes) -> Content:
        import soundfile
        import soxr

        try:
            with soundfile.SoundFile(io.BytesIO(encoded)) as sound:
                rate, wanted = sound.samplerate, math.ceil(self._most_samples * sound.samplerate / self._rate)
                step, pieces = max(1, _READ_VALUES // sound.channels), [np.empty(0, np.float32)]
                while wanted and len(piece := sound.read(min(step, wanted), "float32", always_2d=True)):
                    pieces.append(piece.mean(1))
                    wanted -= len(piece)
        except soundfile.SoundFileError:
            return Content(reason=_NO_SOUND)
        if not len(samples := np.concatenate(pieces)) or not np.isfinite(samples).all():
            return Content(reason=_NO_SOUND)
        samples = samples if rate == self._rate else soxr.resample(samples, rate, self._rate)[: self._most_samples]
        whole = np.rint(samples.clip(-1, 1) * 2**15).clip(max=2**15 - 1).astype(np.int16)
        soundfile.write(wav := io.BytesIO(), whole, self._rate, format="WAV")
        return Content(wav.getvalue())

    def _sample_counts(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return (arrays.numpy(pc.binary_length(values)) - _WAV_HEADER_BYTES) / _SAMPLE_BYTES

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        clips = (
            np.frombuffer(wav, "<i2", offset=_WAV_HEADER_BYTES) if wav else np.empty(0) for wav in values.to_pylist()
        )
        loudness = [np.std(clip) / 2**15 if len(clip) else np.nan for clip in clips]
        return {"length in seconds": self._sample_counts(values) / self._rate, "loudness": np.array(loudness)}

    def measure(self, values: pa.ChunkedArray) -> Measure:
        frames = np.ceil(self._sample_counts(values.drop_null()) / self._hop)
        return Measure(lengths=length_counts(frames.astype(np.int64)))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        stated = self.seconds and math.ceil(self._most_samples / self._hop)
        frames, _ = statistics.training.padded_length(int(stated or 0), statistics.training.usual_length() * 3 // 2)
        cut = sum(rows for length, rows in statistics.training.lengths.items() if length > frames)
        return Fitted(
            tensors={
                MAIN: Tensor(role="sound", shape=[frames, _BANDS], companion=_MASK),
                _MASK: Tensor(role="mask", shape=[frames]),
            },
            notes=[f"{cut:,} training clips are cut at {frames * self._hop / self._rate:g} seconds."] if cut else [],
        )

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        frames, window = field.fitted.tensors[MAIN].shape[0], round(self._rate * _WINDOW_SECONDS)
        size, fft_size = (frames - 1) * self._hop + window, 1 << (2 * window - 1).bit_length()
        kept = min(self._most_samples, frames * self._hop)

        def waveform(wav: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            samples = tf.cond(tf.equal(wav, ""), lambda: tf.zeros([0]), lambda: self._decoded(wav)[:kept])
            return tf.pad(samples, [[0, size - tf.size(samples)]]), tf.size(samples)

        signature = (tf.TensorSpec([size]), tf.TensorSpec([], tf.int32))
        waveforms, lengths = tf.map_fn(waveform, field.values, fn_output_signature=signature)
        spectra = tf.signal.stft(waveforms, window, self._hop, fft_size)
        power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
        bands = tf.signal.linear_to_mel_weight_matrix(
            _BANDS, fft_size // 2 + 1, self._rate, _LOWEST_HERTZ, self._rate / 2
        )
        mask = tf.cast(tf.range(frames) * self._hop < lengths[:, None], tf.float32)
        return {MAIN: tf.math.log(tf.matmul(power, bands) + _SILENCE) * mask[:, :, None], _MASK: mask}

    def _decoded(self, wav: tf.Tensor) -> tf.Tensor:
        """A serving request's clip has not been through `read`, so it may have any channels, and another rate."""
        import tensorflow as tf

        samples, rate = tf.audio.decode_wav(wav)
        message = f"this model takes 16-bit WAV at {self._rate} samples a second; resample a clip whose rate is"
        with tf.control_dependencies([tf.debugging.Assert(tf.equal(rate, self._rate), [message, rate])]):
            return tf.reduce_mean(samples, 1)
