"""Streaming methods: the default in `auto`, and the others in `published`."""

from importlib import import_module

from streamdetect.detectors.base import Detector
from streamdetect.settings.detectors import DetectorOptions


def build(options: DetectorOptions) -> Detector:
    """The detector of type T comes from `build` in the module T, which is imported only when it is used."""
    package = __name__ if options.type == "auto" else f"{__name__}.published"
    detector: Detector = import_module(f"{package}.{options.type}").build(options)
    return detector
