"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from tests.servers import Server, cli_environment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "datasets/README.md"]
USUAL_URL = "http://127.0.0.1:8000"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


def run(command, folder):
    environment = cli_environment()
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pages_with("python")
def test_python_examples_run(page, server, tmp_path):
    run([sys.executable, "-c", "\n".join(blocks(page, "python")).replace(USUAL_URL, server.url)], tmp_path)


@pages_with("bash")
def test_shell_examples_run(page, tmp_path):
    """A block marked `bash` runs against a new server. One marked `sh` would install, block, or need other files."""
    with Server(tmp_path) as server:
        script = "\n".join(blocks(page, "bash")).replace(USUAL_URL, server.url)
        printed = run(["bash", "-euo", "pipefail", "-c", f"export STREAMDETECT_URL={server.url}\n{script}"], tmp_path)
    assert '{"error":' not in printed


@pages_with("toml")
def test_server_settings_are_valid(page):
    for block in blocks(page, "toml"):
        ServerSettings(**tomllib.loads(block))


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [
        name
        for name in (*StreamSettings.model_fields, *ServerSettings.model_fields)
        if f"`{name}`" not in manual and f"[{name}]" not in manual
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
