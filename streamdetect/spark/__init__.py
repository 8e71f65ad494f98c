"""The pipeline on Apache Spark. Needs the `spark` extra and Java 17."""

from streamdetect.spark.frames import detect, detect_messages
from streamdetect.spark.sink import to_service

__all__ = ["detect", "detect_messages", "to_service"]
