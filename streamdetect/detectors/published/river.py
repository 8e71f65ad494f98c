"""river's anomaly and drift detectors, fed with standardised fields and scored on the common scale.

They run in Python, a record at a time, and can only be saved as pickles. Load those only from the service's own store.
"""

import math
import pickle

import numpy as np
import river

from streamdetect.arrays import Array, Bools, Floats, Ints, struct
from streamdetect.detectors.base import Detector
from streamdetect.detectors.calibration import CALIBRATION, WARM_UP
from streamdetect.detectors.river_models import AnomalyModel, DriftModel, make_model, model_bytes
from streamdetect.detectors.shared.screen import FIRST, SCREEN, bounded, noise, screen_record
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.detectors.verdict import abstain, score_and_learn
from streamdetect.kernels import kernel
from streamdetect.settings.detectors import RiverOptions

_KEY = struct(calibration=CALIBRATION)
_RESOLUTION = 0.02
_LARGEST_Z = 1e60


class RiverState:
    """`KeyedState`: plain arrays for scales and calibration, and a river model for each key that has one."""

    def __init__(self, options: RiverOptions) -> None:
        self._options = options
        self.slab = Slab(1, keys=Part(_KEY), screens=Part(SCREEN, FIELDS))
        self.models: dict[int, AnomalyModel | DriftModel] = {}

    def resize(self, slots: int, fields: int) -> None:
        self.slab.resize(slots, fields)

    def clear(self, slot: int) -> None:
        self.slab.clear(slot)
        self.models.pop(slot, None)

    def save(self, slot: int) -> bytes:
        return self.slab.save(slot) + (pickle.dumps(self.models[slot]) if slot in self.models else b"")

    def load(self, slot: int, saved: bytes, fields: int) -> None:
        self.clear(slot)
        self.slab.load(slot, saved, fields)
        if pickled := saved[self.slab.key_bytes(fields) :]:
            self.models[slot] = pickle.loads(pickled)

    def key_bytes(self, fields: int) -> int:
        return self.slab.key_bytes(fields) + model_bytes(self._options, fields)

    def signature(self) -> str:
        return f"{self.slab.signature()} river {river.__version__}"  # type: ignore[attr-defined]


class River(Detector):
    state: RiverState

    def __init__(self, options: RiverOptions) -> None:
        self._options = options
        self._blank = make_model(options)
        self.state = RiverState(options)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        keys, screens = self.state.slab.arrays
        standard, ready = np.empty_like(values), np.empty(len(rows), np.int64)
        _standardise(rows, values, findings, bands, screens, standard, ready)
        raws, evidence = np.full((2, len(rows)), np.nan)
        restarts = np.zeros(len(rows), np.bool_)
        scored = np.flatnonzero(~np.isnan(standard).all(axis=1))
        for index, slot, learn in zip(
            scored.tolist(), *(rows[name][scored].tolist() for name in ("slot", "learn")), strict=True
        ):
            model = self.state.models.get(slot)
            # An anomaly model fixes its features with its first record, so a field that joins starts it again.
            if model is None or (isinstance(model, AnomalyModel) and model.fields != ready[index]):
                model = self.state.models[slot] = make_model(self._options)
                restarts[index] = True
            if isinstance(model, AnomalyModel):
                model.fields = int(ready[index])
                raws[index], evidence[index] = model.step(standard[index].tolist(), learn)
            else:
                model.step(
                    standard[index].tolist(), values[index], int(rows["seq"][index]), findings[index], bands[index]
                )
        _calibrate(rows, findings, keys, raws, evidence, restarts)

    def warm_up_left(self, slot: int) -> int:
        keys, screens = self.state.slab.arrays
        left = max(FIRST - int(screens[slot]["count"].max()), 0)
        model = self.state.models.get(slot, self._blank)
        if isinstance(model, AnomalyModel):
            left += max(model.lead - model.count, 0) + max(WARM_UP - int(keys[slot]["calibration"]["count"]), 0)
        return left


build = River


@kernel
def _standardise(
    rows: Array, values: Floats, findings: Array, bands: Array, all_screens: Array, standard: Floats, ready: Ints
) -> None:
    """Write each value's z-score by its field's earlier values, and how many fields are ready to give one."""
    kept = np.empty(values.shape[1])
    for index in range(len(rows)):
        row, screens = rows[index], all_screens[rows[index].slot]
        abstain(row, findings[index], bands[index])
        ready[index] = 0
        for field in range(values.shape[1]):
            screen, band = screens[field], bands[index, field]
            ready[index] += screen.count >= FIRST
            standard[index, field] = math.nan
            if screen.count >= FIRST and not math.isnan(values[index, field]):
                z = (bounded(values[index, field]) - screen.mean) / math.sqrt(screen.variance + noise(screen.mean))
                standard[index, field] = max(-_LARGEST_Z, min(z, _LARGEST_Z))
                band.expected, band.share = screen.mean, z * z
        if row.learn:
            screen_record(screens, values[index], math.inf, kept)


@kernel
def _calibrate(rows: Array, findings: Array, keys: Array, raws: Floats, evidence: Floats, restarts: Bools) -> None:
    blank = np.zeros(1, _KEY)
    for index in range(len(rows)):
        row = rows[index]
        if restarts[index]:
            keys[row.slot] = blank[0]
        if not math.isnan(raws[index]):
            score_and_learn(keys[row.slot].calibration, row, findings[index], raws[index], evidence[index], _RESOLUTION)
