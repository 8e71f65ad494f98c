"""From an MQTT message to a stream's records."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamdetect.errors import InputError
from streamdetect.integrations.mqtt.topic_filters import Filter
from streamdetect.records.batch import Batch
from streamdetect.records.decoder import Decoder
from streamdetect.records.formats import json_records
from streamdetect.records.writing.export import iso_time
from streamdetect.settings.integrations import PLACEHOLDER, Subscription
from streamdetect.wording import quoted

KEY, TIME = "key", "time"

_NUMBER = re.compile(rb'\s*("?)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|true|false)\1\s*', re.IGNORECASE)
_LONGEST_NUMBER = 100
_LARGEST_PAYLOAD = 2**20
_TRUTHS = {b"true": 1.0, b"false": 0.0}


class Reading(NamedTuple):
    stream: str
    key: str | None
    records: list[dict[str, Any]]
    arrived: float


class Topics:
    def __init__(self, subscriptions: Sequence[Subscription]) -> None:
        self._patterns = [(_pattern(subscription.topic), subscription) for subscription in subscriptions]

    def read(self, topic: str, payload: bytes, arrived: float) -> Reading | None:
        """By the first subscription that matches; None if none does."""
        for pattern, subscription in self._patterns:
            if match := pattern.fullmatch(topic):
                matched = match.groups("")
                key = _filled(subscription.key, matched) if subscription.key else "/".join(matched)
                records = _records(payload, _filled(subscription.field, matched))
                return Reading(_filled(subscription.stream, matched), key or None, records, arrived)
        return None


def decode(readings: Sequence[Reading], decoder: Decoder) -> tuple[Batch, Decoder]:
    """The records, with the topic's key and the time of arrival for those that have none of their own."""
    key_field = next(iter(decoder.settings.key_fields), KEY)
    keyed = [
        ({key_field: reading.key} | record if reading.key else record, reading.arrived)
        for reading in readings
        for record in reading.records
    ]
    time_field = decoder.schema.time_field
    if not time_field and keyed:
        time_field = decoder.table(keyed[0][0])[1].schema.time_field or (TIME,)
    if len(time_field) != 1:
        return decoder.table([record for record, _ in keyed])
    name = time_field[0]
    # A nested time is called `a.b`, and lies under `a`.
    return decoder.table(
        [
            record if name in record or name.partition(".")[0] in record else record | {name: iso_time(round(at * 1e6))}
            for record, at in keyed
        ]
    )


def _pattern(topic: str) -> re.Pattern[str]:
    levels = Filter.read(topic).levels
    pattern = "/".join({"+": "([^/]*)", "#": "(.*)"}.get(level) or re.escape(level) for level in levels)
    return re.compile(pattern.replace("/(.*)", "(?:/(.*))?"), re.DOTALL)  # a/# matches a itself too


def _filled(template: str, matched: Sequence[str]) -> str:
    return PLACEHOLDER.sub(lambda place: matched[int(place[1]) - 1], template)


def _records(payload: bytes, field: str) -> list[dict[str, Any]]:
    if len(payload) > _LARGEST_PAYLOAD:
        raise InputError(f"the payload is over the limit of {_LARGEST_PAYLOAD:,} bytes")
    if len(payload) <= _LONGEST_NUMBER and (number := _NUMBER.fullmatch(payload)):
        text = number[2].lower()
        return [{field: _TRUTHS[text] if text in _TRUTHS else float(text)}]
    if payload.lstrip()[:1] in (b"{", b"["):
        records = json_records.parse(payload)
        if all(isinstance(record, dict) for record in records):
            return records
    raise InputError(f"{quoted(payload[:100].decode(errors='replace'))} is neither a number nor JSON records")
