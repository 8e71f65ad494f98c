"""Seeded metrics for timing. No detector was tuned on them."""

import numpy as np
from scipy.signal import lfilter


def metrics(count: int, width: int, *, missing: float = 0.0, seed: int = 11) -> np.ndarray:
    """Correlated fields with a cycle, memory and rare spikes, at three decimals. `missing` is the share of NaN."""
    rng = np.random.default_rng(seed)
    load = np.sin(np.arange(count) * 2 * np.pi / 1440) + lfilter([0.2], [1, -0.9], rng.normal(size=count))
    values = rng.uniform(20, 80, width) + np.outer(load, rng.uniform(1, 5, width)) + rng.normal(size=(count, width))
    spikes = rng.integers(count, size=count // 50_000)
    values[spikes, spikes % width] += 60
    values[rng.random(values.shape) < missing] = np.nan
    return values.round(3)


def as_dicts(values: np.ndarray) -> list[dict[str, float]]:
    """Records without their missing values."""
    names = [f"f{field}" for field in range(values.shape[1])]
    return [{name: x for name, x in zip(names, row, strict=True) if x == x} for row in values.tolist()]
