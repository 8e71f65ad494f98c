"""Running kernels once ahead of need, so that no request waits for the compiler."""

import numpy as np

from streamdetect.pipeline import Pipeline
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.formats import json_parts
from streamdetect.service.streams.silence import Silence
from streamdetect.settings import StreamSettings
from streamdetect.store.traces import traces_of


def compiled(settings: StreamSettings, width: int = 1) -> Pipeline:
    """A pipeline that has processed one record. Refuses settings that do not suit `width` fields."""
    pipeline = Pipeline(settings)
    pipeline.check_width(width)
    pipeline.process(Batch(("",), np.zeros((1, 1))))
    return pipeline


def compile_defaults() -> None:
    settings = StreamSettings(valid_range={"value": (0, 1)})
    pipeline, decoder = Pipeline(settings), Decoder(settings)
    for count in (1, 1, 500):  # the first settles the schema, and the others take the quick paths
        body = b"[" + b",".join([b'{"time": "2026-01-01T00:00:00Z", "value": 2}'] * count) + b"]"
        batch, decoder = decoder.body(body, "application/json")
    traces_of(batch, pipeline.process(batch, bands=True), pipeline.fields)
    Silence(pipeline, []).reset_timers(batch, 0, np.ones(len(batch), np.bool_), 1.0)
    list(json_parts.parts([body], None))
