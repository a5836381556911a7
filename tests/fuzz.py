"""Coverage-guided fuzzing, with atheris: python tests/fuzz.py TARGET -max_total_time=600.

The targets are in fuzz_targets.py. Keep what one finds among its seeds.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1] / "examples"))
with atheris.instrument_imports(include=["beam_pipeline"]):
    import recordmill.draft  # noqa: F401

from fuzz_targets import TARGETS

check, seeds = TARGETS[sys.argv[1]]
corpus = Path(tempfile.mkdtemp())
for number, seed in enumerate(seeds):
    (corpus / str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], check)
atheris.Fuzz()
