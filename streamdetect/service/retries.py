"""Waiting between tries."""

from collections.abc import Iterator

_FIRST, _LONGEST = 0.25, 30.0


def backoff() -> Iterator[float]:
    """Seconds to wait, without end."""
    delay = _FIRST
    while True:
        yield delay
        delay = min(2 * delay, _LONGEST)
