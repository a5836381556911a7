"""A plain function reorders a DataFrame's words afresh in each epoch, before the vocabulary look-up."""

import random
import tempfile

import sample_data

import recordmill


def reorder(message):
    words = message.split()
    return " ".join(random.sample(words, len(words)))


with tempfile.TemporaryDirectory() as folder:
    spec = {"features": {"message": "text"}, "labels": {"topic": "category"}}
    recordmill.prepare(spec, folder, data=sample_data.tickets(200))
    epochs = {}
    for split in ("train", "eval"):  # Only train is ever augmented.
        ids = recordmill.load(folder, split, shuffle=False, seed=7, features="message", augment={"message": reorder})
        epochs[split] = [next(iter(ids))[0].numpy() for _ in range(2)]
        print(split, *(epoch[0] for epoch in epochs[split]), sep="\n")
