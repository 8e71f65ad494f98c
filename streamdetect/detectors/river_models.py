"""What each of river's models needs in order to work on z-scores, and how to read what it says.

Stores hold pickles of these classes, so this module keeps its place and they keep their names.
"""

import math
from collections import deque
from functools import cache
from typing import Any

import numpy as np
from river import anomaly, drift, neighbors

from streamdetect.arrays import Array, Floats, Struct
from streamdetect.detectors.base import CHANGE
from streamdetect.settings.detectors import RiverOptions

_FAR = 6.0  # standard deviations, where values are cut off for a model that needs a range or that a spike would upset
_LEVEL = 4.0
_FREQUENCIES = 32
_REMEMBERED = 256  # records among which the start of a drift is sought
_DRIFT_DETECTORS = {"ADWIN": drift.ADWIN, "KSWIN": drift.KSWIN, "PageHinkley": drift.PageHinkley}


class AnomalyModel:
    """One key's anomaly detector. It scores after `lead` records, and takes a missing value as the mean."""

    def __init__(self, model: Any, lead: int) -> None:
        self.model = model
        self.lead = lead
        self.count = 0
        self.fields = 0
        self._names: dict[int, None] = {}

    def step(self, standard: list[float], learn: bool) -> tuple[float, float]:
        """The record's score by the model, and that score as evidence: higher when stranger, with an open tail."""
        self._names.update(dict.fromkeys(field for field, z in enumerate(standard) if not math.isnan(z)))
        filled = [0.0 if math.isnan(z := standard[field]) else z for field in self._names]
        features = self._features(filled)
        raw = float(self.model.score_one(features)) if self.count >= self.lead else math.nan
        if learn:
            self.model.learn_one(features)
            self.count += 1
        # Most of these scores level off a few deviations out, where ordinary records also reach. The excess over
        # that tells the two apart.
        return raw, self._evidence(raw) + max(max(map(abs, filled)) - _LEVEL, 0.0) ** 3

    def _features(self, standard: list[float]) -> dict[int, float]:
        return dict(enumerate(standard))

    def _evidence(self, raw: float) -> float:
        return raw


class _HalfSpaceTrees(AnomalyModel):
    def _features(self, standard: list[float]) -> dict[int, float]:
        return {place: 0.5 + _cut(z) / (2 * _FAR) for place, z in enumerate(standard)}

    def _evidence(self, raw: float) -> float:
        return -math.log(1 - raw + 1e-2)  # the score is 1 less the share of the greatest possible mass


class _Loda(AnomalyModel):
    def _features(self, standard: list[float]) -> dict[int, float]:
        return dict(enumerate(map(_cut, standard)))

    def _evidence(self, raw: float) -> float:
        return math.asinh(raw)  # the score leaps wherever a record falls between two bins


class _OneClassSvm(AnomalyModel):
    """river's is linear, and no plane separates centred data from the origin, so it gets an RBF kernel's features."""

    def _features(self, standard: list[float]) -> dict[int, float]:
        angles = np.clip(standard, -_FAR, _FAR) @ _frequencies(len(standard))
        return dict(enumerate((np.append(np.cos(angles), np.sin(angles)) / math.sqrt(_FREQUENCIES)).tolist()))

    def _evidence(self, raw: float) -> float:
        # The decision function is high on the normal side. Its scale drifts with the weights' norm.
        return -raw / (math.hypot(*self.model.weights.values()) + 1e-9)


@cache
def _frequencies(fields: int) -> Floats:
    """Random Fourier features of a kernel whose width is twice the typical distance from the mean."""
    return np.random.default_rng(0).normal(0, 0.5 / math.sqrt(fields), (fields, _FREQUENCIES))


class DriftModel:
    """One key's drift detectors, one for each field. Their own parameters decide what is a change."""

    def __init__(self, blank: Any) -> None:
        self._blank = blank
        self._detectors: dict[int, Any] = {}
        self._recent: dict[int, deque[tuple[int, float, float]]] = {}  # seq, value and z-score
        self._records = self._changes = 0

    def step(self, standard: list[float], values: Floats, seq: int, finding: Struct, bands: Array) -> None:
        drifted = []
        for field, z in enumerate(standard):
            if math.isnan(z):
                continue
            if field not in self._detectors:
                self._detectors[field], self._recent[field] = self._blank.clone(), deque(maxlen=_REMEMBERED)
            self._recent[field].append((seq, float(values[field]), _cut(z)))
            # KSWIN compares ranks, which a z-score's moving mean would disturb.
            self._detectors[field].update(float(values[field]) if isinstance(self._blank, drift.KSWIN) else _cut(z))
            if self._detectors[field].drift_detected:
                drifted.append(field)
        self._records += 1
        finding["raw"], finding["score"] = len(drifted), 0.0
        if drifted:
            self._changes += 1
            finding["score"] = math.log10(self._records / self._changes)
            finding["anomaly"], finding["kind"] = True, CHANGE
            bands["share"] = 0.0
            for field in drifted:
                start, bands["expected"][field] = self._split(field)
                finding["start"], bands["share"][field] = min(finding["start"], start), 1.0

    def _split(self, field: int) -> tuple[int, float]:
        """The seq from which the field's recent mean differs most, and its median before that."""
        seqs, values, standard = zip(*self._recent[field], strict=True)
        if len(seqs) < 2:
            return seqs[0], math.nan
        before = np.arange(1, len(seqs))
        excursions = np.cumsum(np.subtract(standard, np.mean(standard)))[:-1]
        split = int(np.argmax(excursions**2 / (before * before[::-1]))) + 1
        return seqs[split], sorted(values[:split])[split // 2]


def make_model(options: RiverOptions) -> AnomalyModel | DriftModel:
    params = options.params
    match options.model:
        case "HalfSpaceTrees":
            return _HalfSpaceTrees(anomaly.HalfSpaceTrees(**params), params["window_size"])
        case "LODA":
            return _Loda(anomaly.LODA(**params), 100)
        case "LocalOutlierFactor":
            engine = neighbors.LazySearch(window_size=params["window_size"])
            return AnomalyModel(anomaly.LocalOutlierFactor(params["n_neighbors"], engine), params["n_neighbors"] + 2)
        case "OneClassSVM":
            return _OneClassSvm(anomaly.OneClassSVM(**params), 100)
    return DriftModel(_DRIFT_DETECTORS[options.model](**params))


def model_bytes(options: RiverOptions, fields: int) -> int:
    """A rough upper figure for the memory of one key's Python objects."""
    params = options.params
    match options.model:
        case "HalfSpaceTrees":
            return int(500 * params["n_trees"] * 2 ** params["height"])
        case "LODA":
            return int(params["n_random_cuts"] * (1000 + 200 * params["n_bins"] + 100 * math.sqrt(fields)))
        case "LocalOutlierFactor":
            return int(params["window_size"] * (400 + 100 * fields))
    return fields * (160 * _REMEMBERED + 40 * int(params.get("window_size", 200)))


def _cut(z: float) -> float:
    return max(-_FAR, min(z, _FAR))
