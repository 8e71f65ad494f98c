"""Text fields that may be sensors which are still starting.

A sensor says a few words in turn, like `starting` and then `warming`, and then numbers. A category comes back to its
earlier words, and may have a value that is all digits.
"""

import re
from typing import Any

import numpy as np

from streamdetect.records.columns import Column, distinct, is_missing
from streamdetect.records.values.numbers import is_number

_MOST_WORDS = 8
_LONGEST_WORD = 64
_SPELT_OUT = re.compile(r"[^\W\d]{3}|^\D{2}$").search  # codes and versions are often all digits by chance


def expected(history: str) -> set[str]:
    """The values that tell nothing new. `history` has a word a line in their order, and then one that came back."""
    words = history.splitlines()
    return set(words if _came_back(words) else words[-1:])


def follow(history: str, column: Column) -> str | int | None:
    """The history after this column; or else the row of a sensor's first number; or None if the field is text."""
    codes, values = distinct(column)
    if expected(history).issuperset(values):
        return history
    words = history.splitlines()
    came_back, words = _came_back(words), list(dict.fromkeys(words))
    latest, end = len(words) - 1, len(codes)
    places = np.full(len(values), -1)  # of each value among the words
    for row in np.sort(np.unique(codes, return_index=True)[1]).tolist():
        if is_missing(value := values[codes[row]]):
            continue
        if is_number(value):
            end = row
            break
        if (word := str(value).strip()) not in words:
            words.append(word)
        if not _may_be_a_sensors(words):
            return None
        places[codes[row]] = words.index(word)
    said = places[codes[:end]]
    came_back = came_back or bool(np.any(np.diff(said[said >= 0], prepend=latest) < 0))
    if end == len(codes):
        return "\n".join(words + words[:came_back])
    # The sensors of a fleet start at different times, so their words come back too.
    return end if not came_back or _is_surely_measured(values[codes[end]]) else None


def _came_back(words: list[str]) -> bool:
    return len(set(words)) < len(words)


def _may_be_a_sensors(words: list[str]) -> bool:
    if len(words) > _MOST_WORDS or len(words[-1]) > _LONGEST_WORD or not words[-1].isprintable():
        return False
    return len(words) == 1 or all(map(_SPELT_OUT, words))


def _is_surely_measured(number: Any) -> bool:
    return bool(re.search(r"\d[.,]\d", number)) if isinstance(number, str) else not isinstance(number, bool)
