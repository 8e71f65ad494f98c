"""A request to store records, on its way from the queue to its reply."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from streamdetect.alerts import Alert
from streamdetect.pipeline import Scores
from streamdetect.records.batch import Batch
from streamdetect.records.schema import Schema
from streamdetect.store.database import Write


class Idempotency(NamedTuple):
    key: str
    digest: bytes  # of the request's body


@dataclass(slots=True)
class Post:
    batch: Batch
    schema: Schema
    arrived: float
    backfill: bool
    wants_scores: bool
    idempotency: Idempotency | None
    writes: Sequence[Write] = ()  # the sender's own, for the same commit as the records

    first_seq: int = 0
    alerts: list[Alert] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, Scores] | None = None

    def reply(self) -> bytes:
        """The reply's JSON. Ask only once the alerts have their ids."""
        reply = {
            "accepted": len(self.batch.values),
            "first_seq": self.first_seq,
            "alerts": self.alerts,
            "warnings": self.warnings,
        }
        if self.scores is not None:
            reply["scores"] = score_lists(self.scores)
        return msgspec.json.encode(reply)


def score_lists(scores: dict[str, Scores]) -> dict[str, Any]:
    """Ready for JSON, where NaN becomes null."""
    return {
        name: {"score": each.score.tolist(), "raw": each.raw.tolist(), "anomaly": each.anomaly.tolist()}
        for name, each in scores.items()
    }
