"""Counts, lists and users' values as they appear in messages."""

from collections.abc import Sequence

SHORT_LIST = 8  # names, in a list that is part of a sentence


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A user's value, short and safe to print."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 12) -> str:
    """Such as "a, b and 3 more"."""
    shown = ", ".join(name if name.isprintable() else quoted(name) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
