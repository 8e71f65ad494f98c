"""Every table, each from a process of its own: `python -m benchmarks [NAME...]`."""

import subprocess
import sys

_PARTS = (
    *("quality", "auto", "detectors", "library", "service", "keys"),
    *("files", "large", "starting", "growth", "published", "spark", "crashes"),
)

if unknown := [name for name in sys.argv[1:] if name not in _PARTS]:
    sys.exit(f"There is no benchmark {unknown[0]!r}; choose from {', '.join(_PARTS)}.")
runs = {name: subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]) for name in sys.argv[1:] or _PARTS}
if failed := [name for name, run in runs.items() if run.returncode]:
    sys.exit(f"These did not finish: {', '.join(failed)}.")
