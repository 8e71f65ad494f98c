"""Records a second for each streaming detector, beside its peer and beside its own bare kernel."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from benchmarks.inputs import HOSTS, Fleet, numbers
from benchmarks.measure import SMALL, Round, compare_rounds, fields, interleave, rounds_heading, throughput
from benchmarks.ours import BATCH, WARM_UP, in_tables
from benchmarks.peers import TREES, changefinder_rounds, lof_rounds, trees_rounds
from streamdetect.detectors import build
from streamdetect.detectors.base import BAND, FINDING, ROW
from streamdetect.settings import StreamSettings

Options = dict[str, Any]

_WINDOW = 1000
_CHUNK_CELLS = 16_384  # as the pipeline cuts a batch
_BRIEFLY = 0.04  # seconds a round, in the two long tables
_FEW_HOSTS = 1 if SMALL else 4  # warming a hundred wide models of each kind would take minutes
_DETECTORS: dict[str, Options] = {
    "mahalanobis": {"type": "mahalanobis"},
    "mahalanobis, sliding": {"type": "mahalanobis", "window": _WINDOW},
    "mixture": {"type": "mixture"},
    "smartsifter": {"type": "smartsifter"},
    "changefinder": {"type": "changefinder"},
    "changefinder, SDAR": {"type": "changefinder", "learner": "sdar"},
    "grubbs": {"type": "grubbs"},
    "robust_z, sliding": {"type": "robust_z", "window": _WINDOW},
    "distance, sliding": {"type": "distance", "window": _WINDOW},
    "lof, sliding": {"type": "lof", "window": _WINDOW},
}


def against_peers() -> None:
    def ours(name: str, width: int) -> Round:
        return in_tables(Fleet(width), detectors=[_DETECTORS[name]], lasting=0.15)

    rounds_heading(f"Detectors through `Pipeline` against peers, {HOSTS} hosts, Arrow tables of {BATCH:,}")
    targets = {"mahalanobis": 50, "mahalanobis, sliding": 50, "mixture": 25}
    *each, trees = interleave(*(ours(name, 7) for name in targets), trees_rounds(7))
    for (name, target), rates in zip(targets.items(), each, strict=True):
        compare_rounds(f"{name}, 7 fields", rates, TREES, trees, at_least=target)
    rates, peer = interleave(ours("changefinder, SDAR", 1), changefinder_rounds())
    compare_rounds("changefinder, SDAR, 1 field", rates, "The changefinder package", peer, at_least=50)
    rates, peer = interleave(ours("lof, sliding", 7), lof_rounds(7, _WINDOW))
    compare_rounds(f"lof, window {_WINDOW:,}, 7 fields", rates, "river's LocalOutlierFactor", peer, at_least=100)


def against_kernels() -> None:
    rounds_heading(f"Detectors through `Pipeline` against their kernels, {HOSTS} hosts, Arrow tables of {BATCH:,}")
    for name, options in _DETECTORS.items():
        ours, bare = interleave(in_tables(Fleet(7), BATCH, _BRIEFLY, detectors=[options]), _kernel(Fleet(7), options))
        compare_rounds(f"{name}, 7 fields", ours, "Its bare kernel", bare)


def with_missing_values() -> None:
    rounds_heading("Detectors through `Pipeline` with 5% of values missing, a few hosts, Arrow tables of 1,000")
    for name, options in _DETECTORS.items():
        for width in (1, 7, 100):
            fleets = (Fleet(width, _FEW_HOSTS, share) for share in (0.05, 0))
            gappy, whole = interleave(*(in_tables(fleet, 1_000, _BRIEFLY, detectors=[options]) for fleet in fleets))
            compare_rounds(f"{name}, {fields(width)}", gappy, "No missing values", whole)


def _kernel(fleet: Fleet, options: Options) -> Round:
    """The detector alone, calibration included, on input that is ready and output that is reused."""
    step = _CHUNK_CELLS // fleet.width
    findings, bands = np.empty(step, FINDING), np.empty((step, fleet.width), BAND)
    detector = build(StreamSettings.read({"detectors": [options]}).detectors[0])
    detector.state.resize(fleet.hosts, fleet.width)
    values = np.empty((0, fleet.width))

    def prepare(count: int = BATCH) -> np.ndarray:
        nonlocal values
        table, rows = fleet.table(count), np.zeros(count, ROW)
        rows["slot"] = pc.utf8_slice_codeunits(table["host"], len("host-")).cast("int64").to_numpy()
        rows["learn"], rows["threshold"] = True, 4.0
        values = numbers(table)
        return rows

    def work(rows: np.ndarray) -> None:
        for begin in range(0, len(rows), step):
            part = rows[begin : begin + step]
            detector.run(part, values[begin : begin + step], findings[: len(part)], bands[: len(part)])

    work(prepare(WARM_UP * fleet.hosts))
    return throughput(prepare, work, _BRIEFLY)


def main() -> None:
    against_peers()
    against_kernels()
    with_missing_values()


if __name__ == "__main__":
    main()
