"""streamdetect's detectors as river estimators."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from river import base

from streamdetect.errors import InputError
from streamdetect.pipeline import Pipeline
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.settings import StreamSettings

Choice = str | Mapping[str, Any]


class _Adapter(base.Base):
    """Takes river's one record at a time to a `Pipeline`, which is saved as plain data when river copies it."""

    def __init__(self, detector: Choice = "auto", settings: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.detector, self.settings = detector, settings
        self._pipeline = self._new_pipeline()
        self._decoder = Decoder(self._pipeline.settings)

    @property
    def warm_up_left(self) -> int | None:
        """How many more records it needs before it gives scores. None before the first."""
        left: int | None = self._pipeline.status()["warm_up_left"]
        return left

    def __getstate__(self) -> dict[str, Any]:
        snapshots = self._pipeline.snapshots
        saved = snapshots.signature, self._pipeline.progress(), {key: snapshots.get(key) for key in snapshots.in_memory}
        return vars(self) | {"_pipeline": saved, "_decoder": self._decoder.schema}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        signature, progress, snapshots = state["_pipeline"]
        self._pipeline = pipeline = self._new_pipeline()
        if signature != pipeline.snapshots.signature:
            raise InputError("another release saved this model; train it again", "incompatible_state")
        pipeline.resume(progress)
        self._decoder = Decoder(pipeline.settings, state["_decoder"])
        for key, snapshot in snapshots.items():
            pipeline.snapshots.restore(key, snapshot)

    def _read(self, table: Any) -> Batch:
        batch, self._decoder = self._decoder.table(table)
        return batch

    def _new_pipeline(self) -> Pipeline:
        options = {"type": self.detector} if isinstance(self.detector, str) else dict(self.detector)
        return Pipeline(StreamSettings.read({**(self.settings or {}), "detectors": [options]}))


class AnomalyDetector(_Adapter, base.AnomalyDetector):
    """Any streamdetect detector as a river anomaly detector.

    `score_one` gives the common score, so 4 reads as 1 in 10,000. It gives 0 in warm-up, as river's own detectors do,
    since river's filters and metrics cannot take NaN.

    Parameters
    ----------
    detector
        A type, such as "mahalanobis", or a detector's options as in a stream's settings.
    settings
        The stream's other settings, such as `time_field` or `freeze_after`.
    """

    def learn_one(self, x: dict[Any, Any]) -> None:
        self._pipeline.process(self._read(_record(x)))

    def score_one(self, x: dict[Any, Any]) -> float:
        (scores,) = self._pipeline.score(self._decoder.table(_record(x))[0]).scores.values()
        return 0.0 if math.isnan(score := float(scores.score[0])) else score

    def learn_many(self, X: Any) -> None:
        """Learn a frame's rows in order, at the speed of `Pipeline`."""
        self._pipeline.process(self._read(X))


class DriftDetector(_Adapter, base.DriftDetector):
    """A streamdetect detector as a river drift detector. `drift_detected` is true once for each `change` incident.

    Parameters
    ----------
    detector
        "auto", "changefinder", or the options of either as in a stream's settings.
    settings
        The stream's other settings, such as `direction`.
    """

    def update(self, x: int | float) -> None:
        alerts = self._pipeline.process(np.array([[x]], np.float64)).alerts
        self._drift_detected = any(alert["kind"] == "change" and alert["state"] != "resolved" for alert in alerts)


def _record(x: dict[Any, Any]) -> list[dict[str, Any]]:
    return [{str(name): value for name, value in x.items()}]  # river's features can have any name, such as 0
