"""What the settings, a sender's metadata and a metric's name say of its type, in that order."""

from collections.abc import Iterable, Mapping

from streamdetect.integrations.patterns import matches

# GAUGE and COUNTER also stand for a series' two keys: that of its values, and that of its rate.
# All of these are part of the stored format.
GAUGE, COUNTER, BY_VALUES, IGNORED, UNFIT = range(5)

_COUNTER_ENDINGS = ("_total", "_count", "_sum")
_CONSTANT_ENDINGS = ("_info", "_created")


class MetricTypes:
    def __init__(self, gauges: Iterable[str] = (), counters: Iterable[str] = ()) -> None:
        self.gauges = set(gauges)  # the metrics that are named like counters, but are not
        self.counters = set(counters)  # families, whose names may lack their metrics' endings
        self._overrides: list[tuple[str, str]] = []

    def learn(self, gauges: set[str], counters: set[str]) -> bool:
        """Take note of a request's metadata. Returns whether it had news."""
        known = len(self.gauges) + len(self.counters)
        self.gauges |= {name for name in gauges if name.endswith(_COUNTER_ENDINGS)}
        self.counters |= counters
        return len(self.gauges) + len(self.counters) > known

    def override(self, types: Mapping[str, str]) -> bool:
        """Apply the setting `metric_types`. Returns whether it has changed."""
        before, self._overrides = self._overrides, sorted(types.items(), key=lambda item: (-len(item[0]), item))
        return self._overrides != before

    def of(self, labels: dict[str, str]) -> int:
        name = labels.get("__name__", "")
        bucket = name.endswith("_bucket") and ("le" in labels or "vmrange" in labels)
        if bucket or name.endswith(_CONSTANT_ENDINGS) or name in ("ALERTS", "ALERTS_FOR_STATE"):
            return IGNORED
        for pattern, given in self._overrides:
            if matches(name, pattern):
                return COUNTER if given == "counter" else GAUGE
        if name in self.gauges or not name.endswith(_COUNTER_ENDINGS):
            return GAUGE
        return COUNTER if name in self.counters or name.rpartition("_")[0] in self.counters else BY_VALUES
