"""MQTT topic filters. A broker may send a copy of a message for each filter that matches, so ours must not overlap."""

import re
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

_MOST_LEVELS = 7  # in `covers`, whose result doubles with each


class Filter(NamedTuple):
    group: str  # `$share/NAME/` for a shared subscription, or empty
    levels: tuple[str, ...]

    @classmethod
    def read(cls, text: str) -> "Filter":
        group = shared[0] if (shared := re.match(r"\$share/[^/]+/", text)) else ""
        return cls(group, tuple(text.removeprefix(group).split("/")))

    def __str__(self) -> str:
        return self.group + "/".join(self.levels)

    def overlaps(self, other: "Filter") -> bool:
        """Whether a topic can match both."""
        ours, theirs = self.levels, other.levels
        if ours[0].startswith("$") != theirs[0].startswith("$"):  # a first wildcard does not match topics like $SYS
            return False
        for our, their in zip(ours, theirs, strict=False):
            if "#" in (our, their):
                return True
            if our != their and "+" not in (our, their):
                return False
        return ours[len(theirs) :] + theirs[len(ours) :] in ((), ("#",))  # a/# matches a itself too

    def joined(self, other: "Filter") -> "Filter":
        """The narrowest filter that matches all that two overlapping ones do."""
        levels = []
        for our, their in zip((*self.levels, "#"), (*other.levels, "#"), strict=False):
            if "#" in (our, their):
                break
            levels.append(our if our == their else "+")
        if not len(levels) == len(self.levels) == len(other.levels):
            levels.append("#")
        return Filter(self.group, tuple(levels))


def disjoint(filters: Iterable[Filter]) -> list[Filter]:
    """Filters that match all that these do, and none of which overlaps another of its group."""
    found: list[Filter] = []
    for each in filters:
        while other := next((other for other in found if other.group == each.group and other.overlaps(each)), None):
            found.remove(other)
            each = each.joined(other)
        found.append(each)
    return found


def covers(narrow: Filter) -> list[Filter]:
    """The filters of its group that match all that a filter or a topic does; none if there are too many."""
    levels = narrow.levels[:-1] if narrow.levels[-1] == "#" else narrow.levels
    if len(levels) > _MOST_LEVELS:
        return []
    choices = [sorted({level, "+"}) for level in levels]
    found = [(*start, "#") for length in range(len(levels) + 1) for start in product(*choices[:length])]
    if levels == narrow.levels:
        found += product(*choices)
    return [Filter(narrow.group, each) for each in found]
