"""What the name of a field says about it."""

import re

# Best first, for records that have several.
_TIMES = ("timestamp", "time_stamp", "ts", "datetime", "date_time", "time", "date", "event_time", "epoch", "unixtime")
_TIME_WORDS = {*_TIMES, "t", "at", "created", "unix", "utc", "day", "datum", "zeit", "fecha"}
_UNIT_WORDS = {"s", "sec", "seconds", "ms", "millis", "us", "ns", "nano", "utc", "unix", "local"}
_IDENTIFIERS = {"index", "idx", "row", "row_number", "rownames", "seq", "sequence", "unnamed_0", "index_level_0"}
_IDENTIFIERS |= {"serial", "serial_number", "zip", "zipcode", "postcode", "pid", "port"}
_IDENTIFIER_ENDINGS = {"id", "uuid", "guid"}
_SERIES = {"key", "series", "metric", "sensor", "device", "host", "hostname", "instance", "server", "node", "pod"}
_SERIES |= {"machine", "station", "channel", "meter", "asset", "tag", "tagname", "variable", "parameter", "signal"}
_SERIES |= {"measurement", "service", "symbol", "ticker"}
# These label a record when they hold whole numbers and something else is measured.
_LABELS = {"sample", "name", "gene", "probe", "subject", "patient", "year", "no", "nr"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def time_rank(name: str) -> int | None:
    """How surely the name means the record's own time, with 0 the surest; None if it does not."""
    words = _words(name)
    while len(words) > 1 and words[-1] in _UNIT_WORDS:
        words.pop()
    joined = "_".join(words)
    return _TIMES.index(joined) if joined in _TIMES else None


def mentions_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(_words(name))


def is_identifier(name: str) -> bool:
    words = _words(name)
    return not words or "_".join(words) in _IDENTIFIERS or words[-1] in _IDENTIFIER_ENDINGS or words[0] == "id"


def is_series(name: str) -> bool:
    """Like `host`, `sensor_id` or `tags.metricName`."""
    words = _words(name.rpartition(".")[2] if not name.endswith((".id", ".name")) else name)
    return bool(words) and words[0] in _SERIES and words[1:] in ([], ["id"], ["name"], ["no"], ["type"])


def is_label(name: str) -> bool:
    return is_series(name) or "_".join(_words(name)) in _LABELS


def may_be_measured(name: str) -> bool:
    return not is_identifier(name) and not is_label(name)
