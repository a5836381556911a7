"""The `audio` kind."""

import io

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from helpers import ALL_TRAIN, inferred, tensors, values_of, write

import recordmill
from trainer.input.augment import sound_mask


def tone(hertz, seconds=0.5, rate=8000, channels=1, format="WAV", **options):
    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)
    soundfile.write(file := io.BytesIO(), np.tile(wave[:, None], channels), rate, format=format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rate": 44_100, "channels": 2},
        {"subtype": "FLOAT"},
        {"subtype": "PCM_24"},
        *({"format": format, "rate": 22_050} for format in ("FLAC", "OGG", "MP3")),
    ],
)
def test_any_clip_is_stored_as_the_same_mono_wav(options):
    (stored,) = values_of("audio", [tone(440, 1, **options)], rate=8000, seconds=0.5)
    samples, rate = soundfile.read(io.BytesIO(stored))
    assert (rate, samples.shape) == (8000, (4000,))
    assert 2 * np.abs(np.fft.rfft(samples)).argmax() == 440 and samples.std() == pytest.approx(0.354, abs=0.03)


def test_a_clip_that_does_not_decode_is_rejected_and_the_rate_is_that_of_most():
    *reasons, missing = values_of("audio", [b"not a sound", tone(440)[:44], tone(440, format="FLAC")[:60], None])
    assert all("not a whole WAV" in reason for reason in reasons) and missing is None
    assert inferred("audio", [tone(1), tone(1), tone(1, rate=44_100)]).rate == 8000
    assert inferred("audio", [tone(1, rate=44_100)]).rate == 16_000


def test_masking_levels_part_of_a_clip_and_leaves_its_padding():
    frames = np.random.default_rng(0).normal(size=(64, 30, 40)).astype(np.float32) * (np.arange(30) < 20)[:, None]
    masked = sound_mask(tf.constant(frames), tf.constant([1, 2], tf.int64), 1.0).numpy()
    assert not masked[:, 20:].any() and 0.1 < (masked != frames)[:, :20].mean() < 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_from_a_folder_of_clips_to_serving(tmp_path):
    pitches = {"low": 300, "high": 2000}
    write(
        tmp_path / "clips",
        {
            f"{name}_{take}.wav": tone(hertz + take, 0.1 + take / 100)
            for name, hertz in pitches.items()
            for take in range(20)
        },
    )
    spec = recordmill.infer(tmp_path / "clips", "pitch", path_columns="{pitch}_*.wav") | ALL_TRAIN
    assert spec["features"] == {"content": "audio"}
    recordmill.prepare(spec | {"train": {"augment": {"content": "sound_mask"}}}, tmp_path / "data")
    found = tensors(tmp_path / "data", augment={})
    mels = 1127 * np.log1p(np.array([20, 2000, 4000]) / 700)
    assert found["content"][0, 2].argmax() == round(41 * (mels[1] - mels[0]) / (mels[2] - mels[0])) - 1
    assert found["content_mask"][0].tolist() == [1] * 10 + [0] * 19 and not found["content"][0, 10:].any()

    recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=30)
    write(tmp_path / "new", {"a.wav": tone(310), "b.flac": tone(2010, rate=48_000, channels=2, format="FLAC")})
    predicted = recordmill.predict(tmp_path / "model", tmp_path / "new")
    assert predicted.pitch.tolist() == ["low", "high"]
    serve = tf.saved_model.load(tmp_path / "model" / "saved_model").signatures["serving_default"]
    served = serve(content=tf.constant([tone(310, channels=2), b""]), file=tf.constant(["a", "b"]))[
        "pitch_score"
    ].numpy()
    assert served[0] == pytest.approx(predicted.pitch_score[0], abs=1e-5) and np.isfinite(served[1])
    assert serve(content=(none := tf.constant([], tf.string)), file=none)["pitch"].shape == [0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="8000 samples a second"):
        serve(content=tf.constant([tone(310, rate=16_000)]), file=tf.constant(["a"]))
