"""What the fuzzer checks, run on the inputs that it starts from, and on their first halves."""

import pytest
from fuzz_targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_each_seed_is_read_and_its_half_is_read_or_refused(target):
    check, seeds = TARGETS[target]
    for seed in seeds:
        assert check(seed), seed
        check(seed[: len(seed) // 2])
