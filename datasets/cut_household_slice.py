"""Cut the bundled slice from the whole household file: python datasets/cut_household_slice.py [FILE]"""

import gzip
import lzma
import re
import sys
from pathlib import Path

from streamdetect import household

_IN_SLICE = re.compile(rb"\d+/[789]/2008;")


def cut(source: Path) -> bytes:
    with (gzip.open if source.suffix == ".gz" else open)(source, "rb") as lines:
        return next(lines) + b"".join(filter(_IN_SLICE.match, lines))


if __name__ == "__main__":
    whole = Path(sys.argv[1]) if sys.argv[1:] else household.whole_file()
    household.SLICE.write_bytes(lzma.compress(cut(whole)))
