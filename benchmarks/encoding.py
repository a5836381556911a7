"""Encodes banking77's test texts with MiniLM, beside sentence-transformers: python encoding.py DATA PEER_PYTHON.

PEER_PYTHON is that of an environment with sentence-transformers and pandas. Each rate is the best of three.
"""

import subprocess
import sys
import timeit

import numpy as np
import pandas as pd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def timed(encode, texts):
    return encode(texts), len(texts) / min(timeit.repeat(lambda: encode(texts), number=1, repeat=3))


def ours(folder):
    from recordmill_core.pretrained.encoder import Encoder
    from recordmill_core.pretrained.fetching import fetch_text

    encoding = fetch_text(f"hf://{MODEL}", str(folder))
    encode = Encoder(str(folder / encoding.folder), encoding).encode
    return lambda texts: np.concatenate([encode(texts[start : start + 2048]) for start in range(0, len(texts), 2048)])


if __name__ == "__main__":
    from timing import fresh, header, row

    texts = list(pd.read_csv(f"{sys.argv[1]}/banking77/test.csv").text)
    if sys.argv[2] == "--peer":
        from sentence_transformers import SentenceTransformer

        vectors, rate = timed(SentenceTransformer(MODEL).encode, texts)
        np.savez(sys.argv[3], vectors=vectors, rate=rate)
    else:
        (folder := fresh("encoding")).mkdir(parents=True)
        subprocess.run([sys.argv[2], __file__, sys.argv[1], "--peer", folder / "peer.npz"], check=True)
        peer, (vectors, rate) = np.load(folder / "peer.npz"), timed(ours(folder), texts)
        alike = (vectors * peer["vectors"]).sum(1) > 0.9999
        header("Texts a second", "The peer's", "Ratio", "Vectors with a cosine over 0.9999 to the peer's")
        row(f"{rate:.0f}", f"{peer['rate']:.0f}", f"{rate / peer['rate']:.2f}", f"{alike.sum():,} of {len(texts):,}")
