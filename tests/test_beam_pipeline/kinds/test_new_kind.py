"""The kind that docs/architecture.md shows works as it stands, once it is named in FEATURES."""

import re

import pandas as pd
from helpers import ALL_TRAIN, ROOT, tensors

import recordmill
from beam_pipeline.kinds import FEATURES


def test_a_new_kind_needs_no_other_change(tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL)[1]
    (tmp_path / "place_kind.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    from place_kind import Place

    monkeypatch.setitem(FEATURES, "place", Place)
    frame = pd.DataFrame({"at": ["45/-90", None, "Oslo", "-45/90"] * 20, "y": [True, True, True, False] * 20})
    spec = {"features": {"at": "place"}, "labels": {"y": "boolean"}, "max_rejected": 0.3, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "data", frame)
    found = tensors(tmp_path / "data")
    assert (found["at"][:3].tolist(), found["at_missing"][:3].tolist()) == ([[0.5, -1], [0, 0], [-0.5, 1]], [0, 1, 0])
    recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=60)
    predicted = recordmill.predict(tmp_path / "model", frame[:4])
    assert predicted.y[[0, 3]].tolist() == [True, False] and "not a place" in predicted.error[2]
