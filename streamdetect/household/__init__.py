"""The UCI household power data: a bundled slice, and the whole file on request. See CREDIT.md."""

import hashlib
import os
import sys
import zipfile
from pathlib import Path

from streamdetect.errors import InputError

SLICE = Path(__file__).with_name("july-to-september-2008.txt.xz")

_URL = "https://archive.ics.uci.edu/static/public/235/individual+household+electric+power+consumption.zip"
_MEMBER = "household_power_consumption.txt"
_SHA256 = "4259c9d7ece5dbee9ab8d53682baac68d791c864f0f64a52b4043cb3b90894b7"  # of the member, not the zip


def whole_file(sha256: str = _SHA256) -> Path:
    """The whole file, from the user's cache folder or else downloaded into it."""
    import pooch

    folder = Path(os.environ.get("STREAMDETECT_CACHE_DIR") or pooch.os_cache("streamdetect"))
    archive, member = folder / "household.zip", folder / _MEMBER
    if member.exists() and _digest(member) == sha256:
        return member
    url = os.environ.get("STREAMDETECT_HOUSEHOLD_URL", _URL)
    pooch.get_logger().setLevel("WARNING")
    try:
        unzip = pooch.Unzip([_MEMBER], extract_dir=".")
        pooch.retrieve(url, None, archive.name, folder, unzip, progressbar=sys.stderr.isatty())
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot download the household data from {url}: {error}") from None
    finally:
        archive.unlink(missing_ok=True)
    if not member.exists() or _digest(member) != sha256:
        member.unlink(missing_ok=True)
        raise InputError(f"the file from {url} is not the household data: its checksum differs")
    return member


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
