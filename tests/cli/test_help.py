import subprocess
import sys

LIST_MODULES = """
import sys
from streamdetect.cli import main
main(["--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def test_help_lists_every_command_without_loading_a_heavy_library():
    shown = subprocess.run([sys.executable, "-c", LIST_MODULES], capture_output=True, text=True, check=True)
    listed = [line.split()[0] for line in shown.stdout.partition("Commands:\n")[2].splitlines()]
    assert listed == ["demo", "serve", "replay", "watch", "scan", "outliers", "report", "generate", "backup", "spark"]
    assert {"numba", "scipy", "pyarrow", "fastapi", "river", "pyspark"}.isdisjoint(shown.stderr.split())
