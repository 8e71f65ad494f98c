"""Reading a request ahead of its turn, so that one that is bad or too large is refused before it costs anyone else."""

from collections.abc import Iterable
from math import prod

from streamdetect.errors import InputError
from streamdetect.limits import MAX_SCORES
from streamdetect.pipeline import Pipeline
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.service.streams.requests import Decoded, Read
from streamdetect.settings import StreamSettings

_FEW_BYTES, _MANY_BYTES = 2**15, 2**25
_USUAL_GROWTH = 16  # from a body to its records
_OBJECT_BYTES = 150  # about what a stray or a label takes
_LEAST_REQUEST_STATE = 256 * 2**20  # a small memory budget should make keys take turns, not refuse ordinary requests


class RequestReader:
    def __init__(self, model_memory: int) -> None:
        self._most_state = max(model_memory, _LEAST_REQUEST_STATE)
        self._sizer: Pipeline | None = None

    def decode(self, read: Read, decoder: Decoder, wants_scores: bool, body_bytes: int) -> Decoded:
        """Records that are far larger than their body are not kept, but read again when they are scored."""
        room = max(_FEW_BYTES, min(_USUAL_GROWTH * body_bytes, _MANY_BYTES), body_bytes)
        settings = decoder.settings
        kept: list[tuple[Batch, Decoder]] | None = []
        labels: dict[str, set[str]] = {}  # by key field, once there are several slices
        records = state_bytes = 0
        previous: Batch | None = None
        following = decoder
        for batch, following in read(decoder):
            records += len(batch.values)
            if wants_scores and records * len(settings.detectors) > MAX_SCORES:
                message = f"a reply holds at most {MAX_SCORES:,} scores; send fewer records in one request"
                raise InputError(message, "too_many_scores", status=413)
            if records > 1 and (key := settings.key_fields or batch.evident_key):
                if previous:
                    for name in key:
                        labels.setdefault(name, set()).update(_labels(previous, name), _labels(batch, name))
                keys = prod(len(labels.get(name) or _labels(batch, name)) + 1 for name in key)
                state_bytes = self._state_bytes(settings, min(keys, records), len(batch.fields))
            if kept is not None:
                kept.append((batch, following))
                kept = kept if (room := room - _size(batch)) >= 0 else None
            previous = batch
        return Decoded(decoder, following, kept, records, state_bytes, body_bytes)

    def _state_bytes(self, settings: StreamSettings, keys: int, fields: int) -> int:
        sizer = self._sizer
        if sizer is None or sizer.settings is not settings:
            sizer = self._sizer = Pipeline(settings)
        if (size := keys * sizer.snapshots.key_bytes(len(settings.fields or ()) or fields)) > self._most_state:
            message = "the models of this many keys do not fit in memory at once; send fewer keys in one request"
            raise InputError(message, "too_many_keys", status=413)
        return size


def slices(read: Read, decoded: Decoded) -> Iterable[tuple[Batch, Decoder]]:
    return read(decoded.decoder) if decoded.kept is None else decoded.kept


def _labels(batch: Batch, name: str) -> list[str]:
    return batch.texts[name].labels if name in batch.texts else []


def _size(batch: Batch) -> int:
    size = batch.values.nbytes + 8 * len(batch.values) * (len(batch.texts) + 1)
    if cells := batch.text_cells():
        size += 8 * cells + _OBJECT_BYTES * (len(batch.strays) + sum(len(text.labels) for text in batch.texts.values()))
    return size
