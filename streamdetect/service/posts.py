"""A request to store records, on its way from its body to its reply."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from streamdetect.alerts import Alert
from streamdetect.arrays import Array
from streamdetect.pipeline import Scores
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.store.database import Write

# Gives a request's records in slices, each with the decoder for what follows. It may be called more than once.
Read = Callable[[Decoder], Iterable[tuple[Batch, Decoder]]]

_NUMBERS_AT_ONCE = 32_768  # no other thread runs while they are encoded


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
    scores: dict[str, dict[str, msgspec.Raw]] | None = None

    def encode(self) -> bytes:
        """Ask only once the alerts have their ids."""
        reply = {
            "accepted": self.accepted,
            "first_seq": self.first_seq,
            "alerts": self.alerts,
            "warnings": self.warnings,
        }
        return msgspec.json.encode(reply if self.scores is None else reply | {"scores": self.scores})


def scores_as_json(scores: dict[str, Scores]) -> dict[str, dict[str, msgspec.Raw]]:
    """NaN becomes null."""
    return {
        name: {"score": _as_json(each.score), "raw": _as_json(each.raw), "anomaly": _as_json(each.anomaly)}
        for name, each in scores.items()
    }


def _as_json(array: Array) -> msgspec.Raw:
    parts = (array[begin : begin + _NUMBERS_AT_ONCE] for begin in range(0, len(array), _NUMBERS_AT_ONCE))
    return msgspec.Raw(b"[%b]" % b",".join([msgspec.json.encode(part.tolist())[1:-1] for part in parts]))
