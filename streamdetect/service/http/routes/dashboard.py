"""The dashboard's page and its files, which are the same for everyone."""

import gzip
import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from streamdetect.charts.assets import SHARED, STYLE_POLICY, plotly_script

router = APIRouter(include_in_schema=False)

_OWN = Path(__file__).parents[1] / "dashboard"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; {STYLE_POLICY}; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


@router.api_route("/", methods=["GET", "HEAD"])
def get_page(request: Request) -> Response:
    return _reply(_OWN / "index.html", request)


@router.get("/static/{name:path}")
def get_file(name: str, request: Request) -> Response:
    """A request only picks from a fixed list. It never becomes a path."""
    if name not in _files():
        raise HTTPException(404)
    return _reply(_files()[name], request)


@cache
def _files() -> dict[str, Path]:
    """Named as they lie in the package, so that the modules' relative imports hold in both places."""
    paths = [path for folder in (_OWN, SHARED) for path in folder.iterdir() if path.suffix in _TYPES]
    return {path.relative_to(_OWN.parents[2]).as_posix(): path for path in paths} | {"plotly.js": plotly_script()}


@cache
def _packed(path: Path) -> tuple[bytes, str]:
    contents = path.read_bytes()
    return gzip.compress(contents, 5), f'W/"{hashlib.sha256(contents).hexdigest()[:20]}"'


def _reply(path: Path, request: Request) -> Response:
    packed, tag = _packed(path)
    headers = _HEADERS | {"ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(None, 304, headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, _TYPES[path.suffix])
    return Response(path.read_bytes(), 200, headers, _TYPES[path.suffix])
