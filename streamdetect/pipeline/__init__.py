"""From records to scores and alerts. Pure computation: nothing here does I/O or reads a clock."""

from streamdetect.pipeline.core import Pipeline
from streamdetect.pipeline.result import Result, Scores

__all__ = ["Pipeline", "Result", "Scores"]
