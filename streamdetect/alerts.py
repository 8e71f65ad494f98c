"""An alert, in the one shape that it has in Python, in the store and on the wire."""

from typing import Literal

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Kind = Literal["outlier", "change", "stuck", "invalid", "silence"]
State = Literal["open", "updated", "resolved"]


class AlertField(TypedDict):
    name: str
    value: float | None
    expected: float | None
    low: float | None
    high: float | None
    share: float


class Alert(TypedDict):
    id: int
    incident: str
    state: State
    kind: Kind
    stream: str
    key: str | None
    detector: str
    seq: int
    start_seq: int
    time: str | None
    score: float | None
    fields: list[AlertField]
    message: str
    backfill: bool
