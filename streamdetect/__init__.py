"""Streaming anomaly and change-point detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamdetect.errors import InputError

if TYPE_CHECKING:
    from streamdetect.client import Client
    from streamdetect.pipeline import Pipeline

__all__ = ["Client", "InputError", "Pipeline"]

# Loaded on first use, so that `streamdetect --help` does not wait for numba.
_HOMES = {"Client": "streamdetect.client", "Pipeline": "streamdetect.pipeline"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamdetect' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
