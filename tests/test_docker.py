"""No Docker engine runs here, so these check what the image and the compose file would do."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from streamdetect.settings.server import ServerSettings
from tests.installations import Installation, check_mqtt
from tests.integrations.stack import Program, find_program
from tests.servers import cli_environment, free_port

ROOT = Path(__file__).parent.parent
DOCKER = ROOT / "docker"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Runs the build stage in a folder that stands for the image's root. Gives that folder and the instructions."""
    root = tmp_path_factory.mktemp("image")
    text = (DOCKER / "Dockerfile").read_text().replace("\\\n", " ")
    text = re.sub(r"(?<![\w.])/(source|opt|data|cache)\b", rf"{root}/\1", text)
    steps = [line.split(None, 1) for line in text.splitlines() if line[:1].isupper()]
    for name, rest in steps[: [name for name, _ in steps].index("FROM", 1)]:
        if name == "COPY":
            *sources, target = rest.split()
            Path(target).mkdir(parents=True, exist_ok=True)
            for source in (ROOT / each for each in sources):
                shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, target)
        elif name == "RUN":
            subprocess.run(re.sub("^python", sys.executable, rest), shell=True, check=True, capture_output=True)
    return root, dict(steps)


@pytest.mark.xdist_group("image")
def test_the_images_commands_install_and_start_a_healthy_service(image, tmp_path, monkeypatch):
    root, given = image
    monkeypatch.chdir(tmp_path)
    own = dict(pair.split("=", 1) for pair in shlex.split(given["ENV"].replace("$PATH", "/usr/bin:/bin")))
    for name, value in (cli_environment(token="secret") | own | {"STREAMDETECT_PORT": str(free_port())}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("STREAMDETECT_HOST", "127.0.0.1")
    check = json.loads(given["HEALTHCHECK"].partition("CMD")[2])
    assert subprocess.run(check, capture_output=True).returncode != 0
    command = json.loads(given["ENTRYPOINT"]) + json.loads(given["CMD"])
    with Program(tmp_path, command, lambda: subprocess.run(check, capture_output=True).returncode == 0):
        assert (root / "data/store.sqlite").exists()
        assert list((root / "cache").rglob("*.nbi"))


@pytest.mark.xdist_group("image")
def test_the_health_check_asks_the_usual_port_when_a_link_has_replaced_the_variable(image, tmp_path):
    root, given = image
    _, option, script = json.loads(given["HEALTHCHECK"].partition("CMD")[2])
    # Port 8000 may be someone else's here, so this prints the address in place of connecting.
    stub = "import socket, sys; socket.create_connection = lambda address, *_: sys.exit(str(address)); "
    check = subprocess.run(
        [root / "opt/streamdetect/bin/python", option, stub + script],
        cwd=tmp_path,
        env=cli_environment(port="tcp://127.0.0.9:80"),
        capture_output=True,
        text=True,
    )
    assert check.stderr == f"('127.0.0.1', {ServerSettings().port})\n"


@pytest.mark.xdist_group("image")
def test_the_mqtt_extra_alone_stores_messages(image, tmp_path):
    """The image has that extra and no other, which saves installing it again."""
    root, _ = image
    check_mqtt(Installation(root / "opt/streamdetect", NUMBA_CACHE_DIR=str(root / "cache")), tmp_path)


def test_the_compose_file_wires_up_files_that_their_programs_accept(tmp_path):
    compose = yaml.safe_load((DOCKER / "compose.yaml").read_text())
    for service in compose["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        for source in (volume.partition(":")[0] for volume in service["volumes"]):
            assert (DOCKER / source).is_file() if source.startswith("./") else source in compose["volumes"]
    [manager] = ServerSettings.load(DOCKER / "streamdetect.toml").alertmanagers
    assert manager.url.get_secret_value() == "http://alertmanager:9093/"
    subprocess.run([find_program("amtool"), "check-config", DOCKER / "alertmanager.yml"], check=True)
    subprocess.run(
        [find_program("promtool"), "check", "config", "--syntax-only", DOCKER / "prometheus.yml"], check=True
    )
