"""Lists of string labels, of any length and with nulls among them, become one multi-hot vector."""

import tempfile

import sample_data

import recordmill

with tempfile.TemporaryDirectory() as folder:
    photos = sample_data.photos()  # A DataFrame: PNG bytes, and lists such as ["dog", None, "cat"] or [].
    spec = {"features": {"image": {"kind": "image", "size": 16}}, "labels": {"objects": "set"}, "split": {"train": 1}}
    manifest = recordmill.prepare(spec, folder, data=photos)
    images, objects = next(
        iter(recordmill.load(folder, batch_size=3, shuffle=False, features="image", labels="objects"))
    )
    print(manifest.targets["objects"].classes, images.shape, objects.numpy(), sep="\n")
