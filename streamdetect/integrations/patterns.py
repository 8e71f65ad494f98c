"""The patterns in settings, whose only wildcards are * and ?."""

from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]"))
