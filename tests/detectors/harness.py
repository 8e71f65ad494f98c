"""Runs a detector as the pipeline does, with every input under the test's control."""

from typing import NamedTuple

import numpy as np

from streamdetect.detectors import build
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.records.batch import NO_TIME
from streamdetect.settings import StreamSettings


class Output(NamedTuple):
    raw: np.ndarray
    score: np.ndarray
    anomaly: np.ndarray
    kind: np.ndarray
    start: np.ndarray
    bands: np.ndarray


class Harness:
    def __init__(self, options):
        self.detector = build(StreamSettings.read({"detectors": [options]}).detectors[0])
        self.counts = np.zeros(8, np.int64)
        self.seq = 0

    def feed(self, values, *, slots=0, learn=True, categories=0):
        values = np.array(values, float, order="C")
        values = values[:, None] if values.ndim == 1 else values
        rows = np.zeros(len(values), ROW)
        rows["slot"], rows["learn"], rows["category"], rows["threshold"] = slots, learn, categories, 4.0
        rows["time"] = rows["local_time"] = NO_TIME
        rows["seq"] = self.seq + np.arange(len(rows))
        self.seq += len(rows)
        for slot in np.unique(rows["slot"]):
            own = rows["slot"] == slot
            rows["count"][own] = self.counts[slot] + np.arange(own.sum())
            self.counts[slot] += own.sum()
        findings, bands = np.empty(len(rows), FINDING), np.empty(values.shape, BAND)
        findings.view(np.uint8)[:] = bands.view(np.uint8)[:] = 0x41  # the garbage that a detector must overwrite
        self.detector.state.resize(len(self.counts), values.shape[1])
        given = rows.tobytes(), values.tobytes()
        self.detector.run(rows, values, findings, bands)
        assert given == (rows.tobytes(), values.tobytes()), "the detector wrote to its input"
        return Output(*(findings[name] for name in Output._fields[:-1]), bands)


def run(options, values, **rows):
    return Harness(options).feed(values, **rows)


def correlated(count, fields, seed=0):
    """Gaussian records whose fields are correlated, and differ in level and scale."""
    rng = np.random.default_rng(seed)
    values = 0.8 * rng.normal(size=(count, fields)) + 0.6 * rng.normal(size=(count, 1))
    return values * scales(fields) + 100.0 * np.arange(1, fields + 1)


def scales(fields):
    return 3.0 ** (np.arange(fields) % 4 - 1)


def clusters(count, fields, seed=0, centres=(-6, 0, 6)):
    """Records that jump at random between well separated modes."""
    rng = np.random.default_rng(seed)
    return rng.choice(centres, (count, 1)) * (-1) ** np.arange(fields) + rng.normal(size=(count, fields))


def last_raw(options, values, count, categories=0):
    """The last raw values of a long stream, which is fed in parts to spare memory."""
    harness, categories = Harness(options), np.broadcast_to(categories, len(values))
    for part in np.array_split(np.arange(len(values)), 20):
        raw = harness.feed(values[part], categories=categories[part]).raw
    return raw[-count:]
