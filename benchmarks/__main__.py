"""Every table, each part in a process of its own: `python -m benchmarks [--small] [NAME...]`."""

import subprocess
import sys

from benchmarks.measure import SMALL

_PARTS = (
    *("quality", "auto", "detectors", "library", "service", "keys"),
    *("files", "large", "starting", "growth", "published", "spark", "crashes"),
)
_CAN_BE_SMALL = ("auto", "detectors", "library", "service", "files")

known, options = (_CAN_BE_SMALL, ["--small"]) if SMALL else (_PARTS, [])
names = [name for name in sys.argv[1:] if name != "--small"]
if unknown := [name for name in names if name not in known]:
    sys.exit(f"There is no {'small ' * SMALL}benchmark {unknown[0]!r}; choose from {', '.join(known)}.")
runs = {name: subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]) for name in names or known}
if failed := [name for name, run in runs.items() if run.returncode]:
    sys.exit(f"These did not finish: {', '.join(failed)}.")
