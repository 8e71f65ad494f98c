"""Seeded streams whose anomalies and changes are known."""

from streamdetect.synthetic.registry import SCENARIOS, generate
from streamdetect.synthetic.stream import Stream

__all__ = ["SCENARIOS", "Stream", "generate"]
