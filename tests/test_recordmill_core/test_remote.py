"""Every path may be a URI. TensorFlow's in-memory file system stands in for a bucket, out of `open`'s reach."""

import io

import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import invoke
from pyarrow import fs
from sample_data import tickets

import recordmill
from recordmill_core import files

gfile = tf.io.gfile


class Upload(io.BytesIO):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def close(self):
        if not self.closed:
            with gfile.GFile(self.path, "wb") as file:
                file.write(self.getvalue())
        super().close()


class Bucket:
    """What recordmill uses of an Arrow file system, with an object store's limits: only files exist, or move."""

    def objects(self, folder):
        return [path for depth in range(1, 9) for path in gfile.glob(folder + "/*" * depth) if not gfile.isdir(path)]

    def get_file_info(self, path):
        if isinstance(path, fs.FileSelector):
            paths = self.objects(path.base_dir)
            if not path.recursive:
                paths = {f"{path.base_dir}/{files.relative(inner, path.base_dir).split('/')[0]}" for inner in paths}
            return list(map(self.get_file_info, paths))
        if gfile.exists(path) and not gfile.isdir(path):
            return fs.FileInfo(path, fs.FileType.File, size=gfile.stat(path).length)
        return fs.FileInfo(path, fs.FileType.Directory if self.objects(path) else fs.FileType.NotFound)

    def open_input_file(self, path):
        with gfile.GFile(path, "rb") as file:
            return pa.BufferReader(file.read())

    def open_output_stream(self, path, compression):
        return pa.PythonFile(Upload(path), "w")

    def move(self, source, target):
        assert not gfile.isdir(source)
        gfile.rename(source, target, overwrite=True)

    def delete_file(self, path):
        if gfile.exists(path):
            gfile.remove(path)

    def delete_dir(self, folder):
        for path in self.objects(folder):
            gfile.remove(path)


@pytest.fixture
def bucket(monkeypatch):
    local = files._file_system
    monkeypatch.setattr(files, "_file_system", lambda root: (Bucket(), root) if root else local(root))
    return "ram://bucket"


def test_from_spec_to_predictions_with_no_local_path(bucket):
    spec = "source: data/*.csv\nsteps: [code.py:double]\nfeatures: {message: text, twice: number}\n"
    inputs = {
        "spec.yaml": spec + "labels: {topic: {kind: category, vocabulary: topics.txt}}",
        "code.py": "def double(frame): return frame.assign(twice=2 * frame.amount.astype(float))",
        "topics.txt": "delivery\naccount\nbilling\n",
        "data/a.csv": tickets(500).to_csv(index=False),
    }
    for name, text in inputs.items():
        files.write(f"{bucket}/{name}", text)
    for flags in ([], ["--overwrite", "--materialize"]):
        invoke("prepare", f"{bucket}/spec.yaml", "--out", f"{bucket}/out", *flags)
    assert recordmill.train(f"{bucket}/out", f"{bucket}/model", max_steps=50)["test"]["topic"]["accuracy"] > 0.8
    invoke("predict", f"{bucket}/model", f"{bucket}/data", "--out", f"{bucket}/predictions.jsonl")
    assert files.read(f"{bucket}/predictions.jsonl").count(b'"error": null') == 500
    assert not [path for path in files.walk(bucket) if "/." in f"/{path}"]
