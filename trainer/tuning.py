import json
import os

_G = json.loads(os.environ.get("TUNE", "{}"))


def T(name, default):
    return _G.get(name, default)
