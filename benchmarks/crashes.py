"""SIGKILL a loaded server many times, and compare with an unbroken run: python -m benchmarks.crashes [KILLS]"""

import sys
import tempfile
from pathlib import Path

from tests.crashes import survive_kills

if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 200
    with tempfile.TemporaryDirectory() as folder:
        records, alerts = survive_kills(Path(folder), kills)
    print(f"After {kills} kills, all {records:,} records, their scores and {alerts:,} alerts equal an unbroken run's.")
