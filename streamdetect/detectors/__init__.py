"""Streaming methods, one to a file."""

from importlib import import_module

from streamdetect.detectors.base import Detector
from streamdetect.settings.detectors import DetectorOptions


def build(options: DetectorOptions) -> Detector:
    """The detector of type T comes from `build` in this package's module T, which is imported only when used."""
    detector: Detector = import_module(f"{__name__}.{options.type}").build(options)
    return detector
