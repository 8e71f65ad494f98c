"""SIGKILL a loaded server 200 times, and compare what it stored with an unbroken run."""

import tempfile
from pathlib import Path

from tests.crashes import survive_kills

_KILLS = 200


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        records, alerts = survive_kills(Path(folder), _KILLS)
    print(f"\nAfter {_KILLS} kills, {records:,} records, their scores and {alerts:,} alerts equal an unbroken run's.")


if __name__ == "__main__":
    main()
