"""What each of river's models needs in order to work on z-scores, and how to read what it says."""

import math
from collections import deque
from typing import Any

import numpy as np
from river import anomaly, drift, feature_extraction, neighbors

from streamdetect.arrays import Array, Floats, Struct
from streamdetect.detectors.base import CHANGE
from streamdetect.settings.detectors import RiverOptions

_FAR = 6.0  # standard deviations, where values are cut off for a model that needs a range or that a spike would upset
_REMEMBERED = 256  # records among which the start of a drift is sought
_DRIFT_DETECTORS = {"ADWIN": drift.ADWIN, "KSWIN": drift.KSWIN, "PageHinkley": drift.PageHinkley}


class AnomalyModel:
    """One key's anomaly detector. It scores once it has learnt `lead` records, and takes a missing value as the mean."""

    def __init__(self, model: Any, lead: int) -> None:
        self.model = model
        self.lead = lead
        self.count = 0
        self.fields = 0
        self._names: dict[int, None] = {}

    def step(self, standard: list[float], learn: bool) -> tuple[float, float]:
        """The record's score by the model, and that score as evidence: higher when stranger, with an open tail."""
        self._names.update(dict.fromkeys(field for field, z in enumerate(standard) if not math.isnan(z)))
        features = {field: self._feature(0.0 if math.isnan(z := standard[field]) else z) for field in self._names}
        raw = float(self.model.score_one(features)) if self.count >= self.lead else math.nan
        if learn:
            self.model.learn_one(features)
            self.count += 1
        return raw, self._evidence(raw)

    def _feature(self, z: float) -> float:
        return z

    def _evidence(self, raw: float) -> float:
        return raw


class _HalfSpaceTrees(AnomalyModel):
    def _feature(self, z: float) -> float:
        return 0.5 + _cut(z) / (2 * _FAR)

    def _evidence(self, raw: float) -> float:
        return -math.log(1 - raw + 1e-4)  # the score is 1 less the share of the greatest possible mass


class _OneClassSvm(AnomalyModel):
    def _feature(self, z: float) -> float:
        return _cut(z)

    def _evidence(self, raw: float) -> float:
        return -raw  # the decision function, which is high on the normal side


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
            self._detectors[field].update(_cut(z))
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
            return AnomalyModel(anomaly.LODA(**params), 100)
        case "LocalOutlierFactor":
            engine = neighbors.LazySearch(window_size=params["window_size"])
            return AnomalyModel(anomaly.LocalOutlierFactor(params["n_neighbors"], engine), params["n_neighbors"] + 2)
        case "OneClassSVM":
            # river's is linear, and no plane separates centred data from the origin, so it gets RBF features.
            features = feature_extraction.RBFSampler(gamma=0.05, n_components=16, seed=0)
            return _OneClassSvm(features | anomaly.OneClassSVM(**params), 200)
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
