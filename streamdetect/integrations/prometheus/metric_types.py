"""What the settings, a sender's metadata and a metric's name say of its type, in that order."""

from collections.abc import Iterable, Mapping
from itertools import islice

from streamdetect.integrations.patterns import matches
from streamdetect.limits import MAX_NAME_LENGTH

# GAUGE and COUNTER also stand for a series' two keys: that of its values, and that of its rate.
# All of these are part of the stored format.
GAUGE, COUNTER, BY_VALUES, IGNORED, UNFIT = range(5)

MAX_NAMES = 20_000  # of gauges, and of counters; the values decide for any others

_COUNTER_ENDINGS = ("_total", "_count", "_sum")
_CONSTANT_ENDINGS = ("_info", "_created")


class MetricTypes:
    def __init__(self) -> None:
        self.gauges: set[str] = set()  # the metrics that are named like counters, but are not
        self.counters: set[str] = set()  # families, whose names may lack their metrics' endings
        self.unsaved: tuple[list[str], list[str]] = [], []  # of each
        self._overrides: dict[str, str] = {}

    def learn(self, gauges: Iterable[str], counters: Iterable[str]) -> list[str]:
        """Take note of a request's metadata. Returns the names that are new."""
        news, gauges = [], (name for name in gauges if name.endswith(_COUNTER_ENDINGS))
        for known, unsaved, names in zip((self.gauges, self.counters), self.unsaved, (gauges, counters), strict=True):
            unknown = (name for name in names if name not in known and len(name) <= MAX_NAME_LENGTH)
            new = list(islice(unknown, MAX_NAMES - len(known)))
            known.update(new)
            unsaved += new
            news += new
        return news

    def mark_saved(self) -> None:
        self.unsaved = [], []

    def override(self, types: Mapping[str, str]) -> bool:
        """Apply the setting `metric_types`. Returns whether it has changed."""
        before, self._overrides = self._overrides, dict(sorted(types.items(), key=lambda item: (-len(item[0]), item)))
        return self._overrides != before

    def of(self, labels: dict[str, str]) -> int:
        name = labels.get("__name__", "")
        bucket = name.endswith("_bucket") and ("le" in labels or "vmrange" in labels)
        skipped = bucket or name.endswith(_CONSTANT_ENDINGS) or name in ("ALERTS", "ALERTS_FOR_STATE")
        if skipped and name not in self._overrides:
            return IGNORED
        patterns = (given for pattern, given in self._overrides.items() if matches(name, pattern))
        if given := self._overrides.get(name) or next(patterns, None):
            return COUNTER if given == "counter" else GAUGE
        if name in self.gauges or not name.endswith(_COUNTER_ENDINGS):
            return GAUGE
        return COUNTER if name in self.counters or name.rpartition("_")[0] in self.counters else BY_VALUES


def family(name: str) -> str:
    """A name without the ending of a counter. Metadata bears only on the metrics of its own name's family."""
    while name.endswith(_COUNTER_ENDINGS):
        name = name.rpartition("_")[0]
    return name
