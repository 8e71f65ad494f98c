"""Records, from whatever form they come in to typed columns and back."""

from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.schema import Schema

__all__ = ["Batch", "Decoder", "Schema"]
