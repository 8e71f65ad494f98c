"""The scripts and styles that go to a browser."""

from importlib.util import find_spec
from pathlib import Path

SHARED = Path(__file__).with_name("web")
# plotly adds empty style elements and fills them by script, which this hash allows without allowing inline styles.
EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"


def plotly_script() -> Path:
    """Found without importing plotly, of which only this file is used."""
    spec = find_spec("plotly")
    assert spec is not None
    return Path(str(spec.origin)).parent / "package_data" / "plotly.min.js"
