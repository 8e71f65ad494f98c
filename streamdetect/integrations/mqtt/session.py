"""Which filters our session in the broker should have, and which it must lose.

The session outlives our settings, and MQTT cannot list its filters, so we keep a note of those that we have asked for.
"""

from collections.abc import Iterable, Sequence

import msgspec

from streamdetect.integrations.mqtt.topic_filters import Filter, covers, disjoint

_MOST_GUESSES = 100_000  # that are remembered, so as not to make them again


class _Note(msgspec.Struct):
    filters: set[str]  # that the session may have
    complete: bool  # False if the session is older than the note, and so may have others too


class Session:
    def __init__(self, topics: Sequence[str], note: bytes | None) -> None:
        self._given = list(dict.fromkeys(map(Filter.read, topics)))
        self._disjoint = self._wanted = disjoint(self._given)
        self._note = msgspec.json.decode(note, type=_Note) if note else _Note(set(), False)
        self._guessed: set[Filter] = set()

    @property
    def wanted(self) -> list[str]:
        return list(map(str, self._wanted))

    @property
    def note(self) -> bytes:
        return msgspec.json.encode(self._note, order="sorted")

    @property
    def overlapping(self) -> list[str]:
        """The wanted filters that may still bring a message twice."""
        wanted = self._wanted
        return [str(one) for one in wanted if any(one is not other and one.overlaps(other) for other in wanted)]

    def begin(self, resumed: bool) -> None:
        """A connection has been made. Save the note before subscribing."""
        if not resumed:
            self._note = _Note(set(), True)
        self._wanted = self._disjoint
        self._note.filters |= {str(each) for each in (*self._given, *self._disjoint)}

    def narrow(self, refused: Iterable[str]) -> bool:
        """Replace each refused filter by the given ones that it stood for. Returns whether that changes anything."""
        before, wide = self._wanted, list(map(Filter.read, refused))
        parts = [part for each in wide for part in self._given if part.group == each.group and part.overlaps(each)]
        self._wanted = list(dict.fromkeys([each for each in before if each not in wide] + parts))
        return set(self._wanted) != set(before)

    def asks_for(self, topic: str) -> bool:
        return any(map(_exactly(topic).overlaps, self._wanted))

    def unwanted(self) -> list[str]:
        """What to unsubscribe from, once the broker has answered for the wanted filters."""
        guesses = [] if self._note.complete else [str(wide) for each in self._given for wide in covers(each)]
        return sorted(self._note.filters.union(guesses).difference(self.wanted))

    def suspects(self, topic: str) -> list[str]:
        """What to unsubscribe from, given that a filter which we do not know may have brought a message."""
        if self._note.complete:
            return []
        if len(self._guessed) > _MOST_GUESSES:
            self._guessed.clear()
        guesses = set(covers(_exactly(topic))) - self._guessed
        self._guessed |= guesses
        return sorted(map(str, guesses.difference(self._given, self._disjoint)))


def _exactly(topic: str) -> Filter:
    return Filter("", tuple(topic.split("/")))
