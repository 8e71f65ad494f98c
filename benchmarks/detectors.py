"""Records a second for each streaming detector, beside its peer and beside its own bare kernel.

python -m benchmarks.detectors [--scale 0.01]
"""

import argparse
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.measure import compare, heading, seconds
from streamdetect import Pipeline
from streamdetect.arrays import Floats
from streamdetect.detectors import build
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.settings import StreamSettings

Options = dict[str, Any]

_UNIT = "records/s"
_WINDOW = 1000
_CHUNK_CELLS = 16_384  # as the pipeline cuts a batch
_SDAR = {"type": "changefinder", "learner": "sdar"}
_LOF = {"type": "lof", "window": _WINDOW}
# Each with the records that it is timed on at 7 fields.
_DETECTORS: dict[str, tuple[Options, int]] = {
    "mahalanobis": ({"type": "mahalanobis"}, 400_000),
    "mahalanobis, sliding": ({"type": "mahalanobis", "window": _WINDOW}, 200_000),
    "mixture": ({"type": "mixture"}, 200_000),
    "smartsifter": ({"type": "smartsifter"}, 200_000),
    "changefinder": ({"type": "changefinder"}, 100_000),
    "changefinder, SDAR": (_SDAR, 100_000),
    "grubbs": ({"type": "grubbs"}, 400_000),
    "robust_z, sliding": ({"type": "robust_z", "window": _WINDOW}, 50_000),
    "distance, sliding": ({"type": "distance", "window": _WINDOW}, 20_000),
    "lof, sliding": (_LOF, 10_000),
}


@cache
def records(count: int, fields: int, missing: float = 0.0) -> Floats:
    """Correlated Gaussian fields, with a share of the values missing."""
    random = np.random.default_rng(0)
    values = 0.8 * random.normal(size=(count, fields)) + 0.6 * random.normal(size=(count, 1))
    values[random.random(values.shape) < missing] = np.nan
    return values


def through_pipeline(options: Options, values: Floats) -> float:
    """Decoding, scores, calibration, bands and incidents, from an empty model."""
    return len(values) / seconds(lambda: Pipeline({"detectors": [options]}).process(values))


def bare_kernel(options: Options, values: Floats) -> float:
    """The detector alone, calibration included, on input that is ready and output that is reused."""
    step = _CHUNK_CELLS // values.shape[1]
    rows, findings, bands = np.zeros(step, ROW), np.empty(step, FINDING), np.empty((step, values.shape[1]), BAND)
    rows["learn"], rows["threshold"] = True, 4.0

    def work() -> None:
        detector = build(StreamSettings.read({"detectors": [options]}).detectors[0])
        detector.state.resize(1, values.shape[1])
        for begin in range(0, len(values), step):
            part = values[begin : begin + step]
            detector.run(rows[: len(part)], part, findings[: len(part)], bands[: len(part)])

    return len(values) / seconds(work)


def through_river(model: Any, filling: int, timed: int) -> float:
    """Scoring and learning, once the model has learnt enough records to fill its window."""
    rows = [dict(enumerate(row)) for row in records(filling + 3 * timed, 7).tolist()]
    for row in rows[:filling]:
        model.learn_one(row)
    parts = iter(rows[begin : begin + timed] for begin in range(filling, len(rows), timed))

    def work() -> None:
        for row in next(parts):
            model.score_one(row)
            model.learn_one(row)

    return timed / seconds(work, repeats=3)


def changefinder_package(values: Floats) -> float:
    from changefinder import ChangeFinder

    def work() -> None:
        update = ChangeFinder(r=0.005, order=2, smooth=5).update
        for value in values[:, 0].tolist():
            update(value)

    return len(values) / seconds(work)


def against_peers(scaled: Callable[[int], int]) -> None:
    from river import anomaly, neighbors, preprocessing

    heading("Streaming detectors through Pipeline, against peers")
    trees = through_river(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), 250, scaled(10_000))
    for name, target in ("mahalanobis", 50), ("mahalanobis, sliding", 50), ("mixture", 25):
        options, count = _DETECTORS[name]
        ours = through_pipeline(options, records(scaled(count), 7))
        compare(f"{name}, 7 fields; river's HalfSpaceTrees", ours, trees, _UNIT, at_least=target)
    ours, peer = through_pipeline(_SDAR, records(scaled(500_000), 1)), changefinder_package(records(scaled(10_000), 1))
    compare("changefinder, SDAR, 1 field; the changefinder package", ours, peer, _UNIT, at_least=50)
    ours = through_pipeline(_LOF, records(scaled(20_000), 7))
    model = anomaly.LocalOutlierFactor(20, neighbors.LazySearch(window_size=_WINDOW))
    peer = through_river(model, _WINDOW, max(scaled(2000) // 100, 1))
    compare(f"lof, window {_WINDOW:,}, 7 fields; river's LocalOutlierFactor", ours, peer, _UNIT, at_least=100)


def against_kernels(scaled: Callable[[int], int]) -> None:
    heading("Streaming detectors through Pipeline, against their bare kernels, 7 fields")
    for name, (options, count) in _DETECTORS.items():
        values = records(scaled(count), 7)
        compare(name, through_pipeline(options, values), bare_kernel(options, values), _UNIT)


def with_missing_values(scaled: Callable[[int], int]) -> None:
    heading("Streaming detectors through Pipeline: 5% of values missing, against none")
    for name, (options, count) in _DETECTORS.items():
        for fields, size in (1, count), (7, count // 2), (100, max(count // 100, 2 * _WINDOW)):
            gappy, whole = (through_pipeline(options, records(scaled(size), fields, share)) for share in (0.05, 0.0))
            compare(f"{name}, {fields} field{'s' * (fields > 1)}", gappy, whole, _UNIT)


def main(scale: float = 1.0) -> None:
    for table in against_peers, against_kernels, with_missing_values:
        table(lambda count: max(round(count * scale), 100))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the number of records.")
    main(parser.parse_args().scale)
