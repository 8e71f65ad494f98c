"""streamdetect's detectors as river estimators."""

from collections.abc import Mapping
from typing import Any

from streamdetect.pipeline import Pipeline
from streamdetect.settings import StreamSettings


class _Adapter:
    """Takes river's one record at a time to a `Pipeline`, which is saved as plain data when river copies it."""

    def __init__(self, detector: str | Mapping[str, Any], settings: Mapping[str, Any] | None) -> None:
        options = {"type": detector} if isinstance(detector, str) else detector
        self.pipeline = Pipeline(StreamSettings.read({**(settings or {}), "detectors": [options]}))
