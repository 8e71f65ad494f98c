"""The scenarios by name. Each is a function of a row count and a random generator, described by its docstring."""

from collections.abc import Callable

import numpy as np

from streamdetect.errors import InputError
from streamdetect.synthetic import fleets, records, series
from streamdetect.synthetic.stream import Stream

FEWEST_ROWS = 100
MOST_ROWS = 20_000_000

SCENARIOS: dict[str, Callable[[int, np.random.Generator], Stream]] = {
    "jumping-mean": series.jumping_mean,
    "jumping-variance": series.jumping_variance,
    "seasonal": series.seasonal,
    "contaminated": records.contaminated,
    "mixed": records.mixed,
    "requests": fleets.requests,
    "plant": fleets.plant,
}


def generate(scenario: str, rows: int = 10_000, seed: int = 0) -> Stream:
    """The same arguments always give the same stream."""
    if scenario not in SCENARIOS:
        raise InputError(f"there is no scenario {scenario!r}; choose from {', '.join(SCENARIOS)}")
    if not FEWEST_ROWS <= rows <= MOST_ROWS:
        raise InputError(f"rows must be from {FEWEST_ROWS} to {MOST_ROWS:,}", field="rows")
    if seed < 0:
        raise InputError("seed must not be negative", field="seed")
    return SCENARIOS[scenario](rows, np.random.default_rng(seed))
