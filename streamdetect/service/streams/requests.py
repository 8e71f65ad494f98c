"""A request to store records, on its way from its body to its reply."""

from collections.abc import Callable, Iterable, Sequence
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


class Post(NamedTuple):
    read: Read
    decoded: Decoded
    arrived: float
    backfill: bool = False
    wants_scores: bool = False
    idempotency: Idempotency | None = None
    writes: Sequence[Write] = ()  # the sender's own, for the same commit as the records


class Reply(NamedTuple):
    accepted: int
    first_seq: int
    alerts: list[Alert]
    warnings: list[str]
    scores: bytes | None  # as JSON

    def encode(self) -> bytes:
        return self.without_scores() if self.scores is None else b"".join((self.before_scores(), self.scores, b"}"))

    def without_scores(self) -> bytes:
        members = {"accepted": self.accepted, "first_seq": self.first_seq, "alerts": self.alerts}
        return msgspec.json.encode(members | {"warnings": self.warnings})

    def before_scores(self) -> bytes:
        return self.without_scores()[:-1] + b',"scores":'


class DraftReply(NamedTuple):
    """A reply before the commit, which gives the alerts their ids."""

    accepted: int
    first_seq: int
    alerts: slice  # of all that the commit stores
    warnings: list[str]
    scores: bytes | None

    def with_alerts(self, stored: list[Alert]) -> Reply:
        return Reply(self.accepted, self.first_seq, stored[self.alerts], self.warnings, self.scores)

    def for_store(self, stored: list[Alert]) -> Callable[[], bytes]:
        """What to call once `stored` is filled. Many scores are compressed now, so that the commit stays short."""
        if self.scores is None or len(self.scores) < _MANY_BYTES:
            return lambda: self.with_alerts(stored).encode()
        rest = bytes(cramjam.zstd.compress(self.scores, 1)) + bytes(cramjam.zstd.compress(b"}"))
        return lambda: bytes(cramjam.zstd.compress(self.with_alerts(stored).before_scores())) + rest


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
