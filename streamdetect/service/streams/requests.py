"""A request to store records, on its way from its body to its reply."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cramjam
import msgspec

from streamdetect.alerts import Alert
from streamdetect.pipeline import Scores
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.store.database import Write

# Gives a request's records in slices, each with the decoder for what follows. It may be called more than once.
Read = Callable[[Decoder], Iterable[tuple[Batch, Decoder]]]

_MANY_BYTES = 2**20
_NUMBERS_AT_ONCE = 32_768


class Idempotency(NamedTuple):
    key: str
    digest: bytes  # of the request's body


class Decoded(NamedTuple):
    """What a request holds, if `decoder` is still the stream's when its turn comes."""

    decoder: Decoder
    following: Decoder  # for the records after these
    kept: list[tuple[Batch, Decoder]] | None  # None if they are too large, and must be read again
    records: int
    state_bytes: int  # at most this much of the models comes into memory for it
    body_bytes: int


@dataclass(slots=True)
class Post:
    read: Read
    decoded: Decoded
    arrived: float
    backfill: bool = False
    wants_scores: bool = False
    idempotency: Idempotency | None = None
    writes: Sequence[Write] = ()  # the sender's own, for the same commit as the records


@dataclass(slots=True)
class Reply:
    accepted: int = 0
    first_seq: int = 0
    alerts: list[Alert] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scores: bytes | None = None  # as JSON

    def encode(self) -> bytes:
        """Ask only once the alerts have their ids."""
        return (
            msgspec.json.encode(self._members())
            if self.scores is None
            else b"".join((self._start(), self.scores, b"}"))
        )

    def for_store(self) -> Callable[[], bytes]:
        """What to call inside the commit. Many scores are compressed now, so that the commit stays short."""
        if self.scores is None or len(self.scores) < _MANY_BYTES:
            return self.encode
        scores = cramjam.zstd.compress(self.scores, 1)
        return lambda: b"".join((cramjam.zstd.compress(self._start()), scores, cramjam.zstd.compress(b"}")))

    def _members(self) -> dict[str, object]:
        return {
            "accepted": self.accepted,
            "first_seq": self.first_seq,
            "alerts": self.alerts,
            "warnings": self.warnings,
        }

    def _start(self) -> bytes:
        return msgspec.json.encode(self._members())[:-1] + b',"scores":'


def scores_as_json(scores: dict[str, Scores]) -> bytes:
    """NaN becomes null. No other thread runs while numbers are encoded, so that is done a few at a time."""
    parts = []
    for number, (name, each) in enumerate(scores.items()):
        parts += [b"," if number else b"{", msgspec.json.encode(name)]
        for start, array in ((b':{"score":[', each.score), (b'],"raw":[', each.raw), (b'],"anomaly":[', each.anomaly)):
            parts.append(start)
            for begin in range(0, len(array), _NUMBERS_AT_ONCE):
                parts += [b"," * bool(begin), msgspec.json.encode(array[begin:][:_NUMBERS_AT_ONCE].tolist())[1:-1]]
        parts.append(b"]}")
    return b"".join([*parts, b"}"])
