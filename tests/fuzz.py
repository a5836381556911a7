"""Coverage-guided fuzzing of the readers and the kinds: python tests/fuzz.py -max_total_time=300.

Any input must give rows or an Error, and the same rows however the file is cut. Keep what it finds in test_fuzzed.py.
"""

import sys

import atheris

with atheris.instrument_imports(include=["beam_pipeline"]):
    import recordmill.draft  # noqa: F401

from test_beam_pipeline.sources.test_fuzzed import check

atheris.Setup(sys.argv, check)
atheris.Fuzz()
