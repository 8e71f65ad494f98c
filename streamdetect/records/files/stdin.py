"""Standard input or another pipe, as fast as it arrives."""

import os
import re
import stat
import time
from collections.abc import Iterator
from queue import Queue
from threading import Thread
from typing import IO

_FIRST_WAIT = 0.25  # seconds for more lines, since the first piece decides the layout and the date order
_RECORD_LINE = re.compile(rb"(?:\}|\n.*[0-9]|^[-+.\d]).*[\r\n]")


def is_whole(file: IO[bytes]) -> bool:
    """True for a file that the shell has redirected, which can be sorted like any other."""
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def arriving(file: IO[bytes], most: int) -> Iterator[bytes]:
    """Pieces of up to about `most` bytes. The first waits for a line that may be a record."""
    queue: Queue[bytes] = Queue(maxsize=64)

    def listen(descriptor: int) -> None:
        try:
            while piece := os.read(descriptor, 2**16):
                queue.put(piece)
        finally:
            queue.put(b"")

    Thread(target=listen, args=[file.fileno()], daemon=True).start()
    gathered = bytearray()
    started = False
    while piece := queue.get():
        gathered += piece
        if not started and _RECORD_LINE.search(gathered[:65_536]):
            time.sleep(_FIRST_WAIT)
            started = True
        if len(gathered) >= most or (started and queue.empty()):
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)
