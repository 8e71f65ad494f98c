"""The report as one HTML text, with its scripts, styles and data inside."""

import base64
import hashlib
import json
from datetime import tzinfo
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jinja2
import msgspec

from streamdetect.alerts import severity
from streamdetect.analysis import Ranking
from streamdetect.analysis.wording import figure, reason
from streamdetect.charts.assets import SHARED, STYLE_POLICY, plotly_script
from streamdetect.report.figures import figures
from streamdetect.report.series import Series
from streamdetect.report.summary import local_time, paragraphs

_WEB = Path(__file__).with_name("web")
_MOST_INCIDENTS = 200


def page(title: str, ranking: Ranking, series: Series | None, top: int, pair: list[str] | None, zone: tzinfo) -> str:
    rows = ranking.top(top)
    drawn = figures(ranking, rows, pair)
    data = drawn | ({"overviews": series.overviews, "closeUps": series.close_ups} if series else {})
    scripts = {"imports": _import_map(), "plotly": _text(plotly_script()), "start": 'import "report.js";'}
    style = _text(SHARED / "base.css") + _text(_WEB / "report.css")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "figure": figure,
        "local": partial(local_time, zone=zone),
        "reason": reason,
        "severity": severity,
    }
    return environment.from_string(_text(_WEB / "page.html")).render(
        title=title,
        version=version("streamdetect"),
        zone=zone,
        ranking=ranking.summary(),
        rows=rows,
        series=series,
        incidents=series.incidents[:_MOST_INCIDENTS] if series else [],
        paragraphs=paragraphs(ranking, rows, series, zone),
        figures=drawn,
        policy=(
            f"default-src 'none'; img-src data:; {STYLE_POLICY}; "
            f"script-src data: {' '.join(map(_hash, scripts.values()))}"
        ),
        scripts=scripts,
        style=style,
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),  # so that no text can end its element
    )


def _import_map() -> str:
    """Each module as a data URL. Those have no folder, so the modules import each other by bare name."""
    imports = {}
    for path in sorted([*SHARED.glob("*.js"), *_WEB.glob("*.js")]):
        source = _text(path).replace('from "./', 'from "').replace('from "../../charts/web/', 'from "')
        imports[path.name] = f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"
    return json.dumps({"imports": imports})


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
