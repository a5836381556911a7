"""TFRecords with a class name and 1,024 floats as raw bytes feed a hand-written Keras model, which is then served."""

import tempfile

import keras
import sample_data

import recordmill

with tempfile.TemporaryDirectory() as folder:
    sample_data.audio(folder)  # Writes clips.tfrecord and label.txt.
    spec = {
        "source": f"{folder}/clips.tfrecord",
        "features": {"data": {"kind": "vector", "size": 1024, "packed": "float32"}},
        "labels": {"classes_text": {"kind": "category", "vocabulary": f"{folder}/label.txt"}},
    }
    recordmill.prepare(spec, f"{folder}/out")
    train, test = (
        recordmill.load(f"{folder}/out", split, batch_size=32, features="data", labels="classes_text")
        for split in ("train", "test")
    )
    model = keras.Sequential([keras.Input([1024]), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train, epochs=5, verbose=0, shuffle=False)
    accuracy = model.evaluate(test, verbose=0)[1]
    print(f"test accuracy {accuracy:.2f}")

    recordmill.export(model, f"{folder}/out", f"{folder}/model", from_logits=False, features="data")
    predictions = recordmill.predict(f"{folder}/model", f"{folder}/clips.tfrecord")
    print(predictions.head(3))
