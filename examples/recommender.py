"""Users, items, a history and a lookup; a model of one's own; a second month with new items; served from ids alone."""

import tempfile

import keras
import sample_data
import tensorflow as tf

import recordmill


def spec_for(folder, month):
    def from_items(column):
        return {"file": f"{folder}/items.csv", "key": "item", "value": column}

    return {
        "source": f"{folder}/month_{month}.parquet",
        "split": {"stratify": "liked"},
        "features": {
            "user": "category",
            "item": "category",
            "history": {"kind": "set", "ordered": True, "length": 10, "shares": "item"},
            "genre": {"kind": "category", "column": "item", "lookup": from_items("genre")},
            "price": {"kind": "number", "column": "item", "lookup": from_items("price")},
        },
        "labels": {"liked": "boolean"},
    }


def build(manifest):
    """Matches what a user is and has seen with what an item is."""
    tensors, layers = manifest.tensors, keras.layers
    inputs = {
        name: keras.Input(tensors[name].shape, dtype=tensors[name].dtype, name=name)
        for name in manifest.spec["features"]
    }
    items = layers.Embedding(tensors["item"].ids, 8)
    taste = layers.Embedding(tensors["user"].ids, 8)(inputs["user"]) + layers.GlobalAveragePooling1D()(
        items(inputs["history"])
    )
    offer = layers.Embedding(tensors["genre"].ids, 8)(inputs["genre"]) + items(inputs["item"])
    hidden = layers.Concatenate()([layers.Dot(1)([taste, offer]), layers.Reshape([1])(inputs["price"])])
    return keras.Model(inputs, layers.Dense(1, kernel_initializer="ones")(hidden))


with tempfile.TemporaryDirectory() as folder:
    months = [f"{folder}/first", f"{folder}/second"]
    sample_data.shop(folder, month=1)  # Writes month_1.parquet and items.csv.
    recordmill.prepare(spec_for(folder, 1), months[0])
    sample_data.shop(folder, month=2)  # Items 100 to 119 are new.
    print(*recordmill.prepare(spec_for(folder, 2), months[1], extend_transform=months[0]).notes, sep="\n")

    model = build(recordmill.describe(months))
    model.compile(keras.optimizers.Adam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))
    features = list(model.input)
    model.fit(recordmill.load(months, features=features, labels="liked"), epochs=3, verbose=0, shuffle=False)
    auc = recordmill.export(model, months, f"{folder}/model", from_logits=True, features=features)["test"]["liked"][
        "auc"
    ]

    # The graph looks the genre and the price up. User 0 likes the genre of the new item 100, and not that of 101.
    serve = tf.saved_model.load(f"{folder}/model/saved_model").signatures["serving_default"]
    request = {"user": ["0", "0"], "item": ["100", "101"], "history": [["5", "10"], ["5", "10"]]}
    scores = serve(**{name: tf.constant(ids) for name, ids in request.items()})["liked_score"].numpy()
    print(f"test AUC {auc:.2f}; item 100 scores {scores[0]:.2f}, and item 101 {scores[1]:.2f}")
