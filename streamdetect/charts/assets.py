"""The scripts and styles that go to a browser."""

from importlib.util import find_spec
from pathlib import Path

SHARED = Path(__file__).with_name("web")
STYLE_POLICY = "style-src 'self' 'unsafe-inline'"  # plotly adds style elements of its own


def plotly_script() -> Path:
    """Found without importing plotly, of which only this file is used."""
    spec = find_spec("plotly")
    assert spec is not None
    return Path(str(spec.origin)).parent / "package_data" / "plotly.min.js"
