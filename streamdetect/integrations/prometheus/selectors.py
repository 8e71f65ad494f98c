"""The key of a Prometheus series, which is a query that can be pasted into Prometheus."""

import json
import re

_METRIC = r"[a-zA-Z_:][a-zA-Z0-9_:]*"
_LABEL = r"[a-zA-Z_][a-zA-Z0-9_]*"
_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*"'
_PAIR = rf"({_LABEL}|{_QUOTED})=({_QUOTED})"
_KEY = re.compile(rf"(?:rate\()?(?P<metric>{_METRIC})?\{{(?P<pairs>(?:{_PAIR},?)*)\}}\)?")
_is_metric, _is_label = re.compile(_METRIC).fullmatch, re.compile(_LABEL).fullmatch
_quote = json.JSONEncoder(ensure_ascii=False).encode


def selector(labels: dict[str, str]) -> str:
    metric = labels["__name__"] if _is_metric(labels.get("__name__", "")) else ""
    pairs = [
        f"{name if _is_label(name) else _quote(name)}={_quote(value)}"
        for name, value in sorted(labels.items())
        if not (metric and name == "__name__")
    ]
    return f"{metric}{{{','.join(pairs)}}}" if pairs else metric


def as_rate(selector: str) -> str:
    return f"rate({selector})"


def labels_of(key: str) -> dict[str, str]:
    """The labels in a key; none if it is not that of a series with labels."""
    if not (match := _KEY.fullmatch(key)):
        return {}
    pairs = re.findall(_PAIR, match["pairs"])
    labels = {name if _is_label(name) else json.loads(name): json.loads(value) for name, value in pairs}
    return labels | ({"__name__": match["metric"]} if match["metric"] else {})
