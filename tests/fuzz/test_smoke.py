"""The first cases of each fuzz target, on the kernels that the other tests use."""

import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_first_cases(name):
    for seed in range(60):
        TARGETS[name](random.Random(seed))
