"""Generates the examples' data. `python sample_data.py FOLDER` writes the demo's."""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

PHRASES = {
    "billing": ["I was charged twice", "where is my refund", "the invoice is wrong", "my card was declined"],
    "delivery": [
        "the parcel never came",
        "tracking has not moved",
        "it went to the wrong house",
        "the box was crushed",
    ],
    "account": ["I cannot log in", "please reset my password", "change my email address", "my profile is locked"],
}
OPENINGS = ["hello,", "hi there,", "again:", "help!", "quick question,"]


def tickets(count, seed=0):
    """Support tickets. The topic shows in the message, but for one in twenty; urgency follows the other columns."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(PHRASES), count)
    shown = np.where(rng.random(count) < 0.05, rng.choice(list(PHRASES), count), topics)
    plans, amounts = rng.choice(["free", "pro", "team"], count), rng.lognormal(3.5, 1, count).round(2)
    return pd.DataFrame(
        {
            "ticket": [f"T{seed}{number:05d}" for number in range(count)],
            "message": [f"{rng.choice(OPENINGS)} {rng.choice(PHRASES[topic])}" for topic in shown],
            "plan": plans,
            "amount": np.where(rng.random(count) < 0.05, np.nan, amounts),
            "topic": topics,
            "urgent": np.where(np.log(amounts) + (plans == "team") + rng.normal(0, 0.4, count) > 4.5, "yes", "no"),
        }
    )


def write_records(path, rows):
    """Writes dicts as Examples. A value is bytes, or a list of floats."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                if isinstance(value, bytes):
                    feature.bytes_list.value.append(value)
                else:
                    feature.float_list.value.extend(value)
            writer.write(example.SerializeToString())


def audio(folder):
    rng, classes = np.random.default_rng(0), ["siren", "bark", "rain"]
    centres = rng.normal(0, 0.3, (3, 1024))
    rows = [
        {"classes_text": classes[index].encode(), "data": rng.normal(centres[index]).astype("<f4").tobytes()}
        for index in rng.integers(0, 3, 400)
    ]
    write_records(Path(folder, "clips.tfrecord"), rows)
    Path(folder, "label.txt").write_text("\n".join(classes))


def png(colour):
    image = io.BytesIO()
    PIL.Image.new("RGB", (24, 20), colour).save(image, "PNG")
    return image.getvalue()


def photos():
    objects = [["dog", None, "cat"], [], ["bird"], None, ["cat", "cat"]]
    return pd.DataFrame({"image": [png((50 * index, 90, 200)) for index in range(5)], "objects": objects})


def takes(folder):
    rng = np.random.default_rng(0)
    Path(folder, "takes").mkdir()
    for speaker in ("ann", "bo", "cy"):
        for take in range(2):
            length = rng.integers(2, 6)
            row = {"pitch": rng.normal(200, 30, length).round(), "volume": rng.random(length)}
            write_records(Path(folder, "takes", f"{speaker}_{take}.tfrecord"), [row])


def shop(folder, month):
    """A month of what 200 users were shown. Each likes one of five genres, and each month brings 20 new items."""
    rng, items = np.random.default_rng(month), np.arange(80 + 20 * month)
    pd.DataFrame({"item": items, "genre": np.array(list("ABCDE"))[items % 5], "price": 5 + items % 7}).to_csv(
        Path(folder, "items.csv"), index=False
    )
    users, shown = rng.integers(0, 200, 6000), rng.choice(items, 6000)
    history = [user % 5 + 5 * rng.integers(0, len(items) // 5, rng.integers(0, 15)) for user in users]
    liked = rng.random(6000) < np.where(shown % 5 == users % 5, 0.9, 0.05)
    rows = pd.DataFrame({"user": users, "item": shown, "history": history, "liked": liked})
    rows.to_parquet(Path(folder, f"month_{month}.parquet"))


if __name__ == "__main__":
    demo = Path(sys.argv[1])
    demo.mkdir(parents=True, exist_ok=True)
    tickets(5000).to_csv(demo / "tickets.csv", index=False)
    tickets(5, seed=1).drop(columns=["topic", "urgent"]).to_csv(demo / "new.csv", index=False)
    shutil.copy(Path(__file__).parent / "demo" / "spec.yaml", demo)
