"""A file that holds some of the disk back. Even deleting needs room, so a full disk could not be emptied without it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

FILE = "reserve"
# The share of the reserve that a commit may use up.
NONE = 0.0  # for records and models, which would use any amount
SOME = 0.25  # for small things, such as an alert or a sign-out
MOST = 0.75  # for work of any size that may make room, such as expiry
ALL = 1.0  # for what must never fail: starting, deleting, and changing the rules

_MOST_BYTES = 32 * 2**20
_STEPS = 8


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        self._step = min(_MOST_BYTES, shutil.disk_usage(folder).total // 4) // _STEPS

    @property
    def missing(self) -> int:
        return max(self._step * _STEPS - self._size(), 0)

    def fill(self) -> None:
        """Take back as much as the disk has to give."""
        with suppress(OSError):
            self._file.touch(0o600)
            with self._file.open("ab") as file:
                while missing := self.missing:
                    file.write(os.urandom(min(missing, 2**20)))  # a file system may store zeros in no room at all
                    file.flush()

    def release(self, share: float) -> bool:
        """Free a little more, within `share` of the whole. A little, since another program may be filling the disk."""
        size, kept = self._size(), int(self._step * _STEPS * (1 - share))
        if size > kept:
            os.truncate(self._file, max(size - self._step, kept))
        return size > kept

    def _size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0
