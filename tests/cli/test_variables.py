"""The STREAMDETECT_* variables that users set, and the ones that Kubernetes and Docker add beside them."""

import os

import pytest
from click import Context

from streamdetect import InputError
from streamdetect.cli import main
from streamdetect.settings.server import ServerSettings
from tests.servers import Server, cli_environment, free_port, run_cli


def links(service, address="127.0.0.9", protocol="tcp"):
    """What Kubernetes sets for a Service with a port named http, and Docker for a linked container."""
    url = f"{protocol}://[{address}]:80" if ":" in address else f"{protocol}://{address}:80"
    port = f"PORT_80_{protocol.upper()}"
    kubernetes = {"SERVICE_HOST": address, "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80"}
    docker = {"NAME": f"/web/{service}", "ENV_STREAMDETECT_TOKEN": "theirs", "ENV_HOST": "theirs"}
    both = {"PORT": url, port: url, f"{port}_PROTO": protocol, f"{port}_PORT": "80", f"{port}_ADDR": address}
    prefix = service.upper().replace("-", "_")
    return {f"{prefix}_{name}": value for name, value in (kubernetes | docker | both).items()}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", cli_environment())
    return os.environ


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
@pytest.mark.parametrize("address", ["127.0.0.9", "::1"])
def test_a_link_of_our_name_changes_no_setting(environment, tmp_path, address, protocol):
    environment |= links("streamdetect", address, protocol)
    assert ServerSettings.load() == ServerSettings()
    (tmp_path / "server.toml").write_text("port = 9000")
    assert ServerSettings.load(tmp_path / "server.toml").port == 9000
    assert ServerSettings.load(tmp_path / "server.toml", port=9001).port == 9001


def test_no_link_of_a_longer_name_can_set_a_variable_of_ours():
    options = [option for name in main.list_commands(None) for option in main.get_command(Context(main), name).params]
    ours = {option.envvar for option in options if option.envvar}
    ours |= {f"STREAMDETECT_{name.upper()}" for name in ServerSettings.model_fields}
    assert {"STREAMDETECT_URL", "STREAMDETECT_CONFIG"} < ours
    endings = tuple(name.removeprefix("X") for name in links("x"))
    assert {name for name in ours if name.endswith(endings)} == {"STREAMDETECT_PORT"}


def test_the_server_and_its_clients_run_among_links(tmp_path):
    linked = links("streamdetect") | links("streamdetect-mqtt") | links("streamdetect-streams")
    as_settings = {name.removeprefix("STREAMDETECT_"): value for name, value in linked.items()}
    (tmp_path / "in.csv").write_text("cpu\n1\n2\n")
    (tmp_path / "server.toml").write_text(f"port = {(port := free_port())}")
    with Server(tmp_path, "--config", tmp_path / "server.toml", environment=linked, port=port) as server:
        replay = run_cli("replay", tmp_path / "in.csv", "--stream", "s", url=server.url, **as_settings)
        assert replay.returncode == 0, replay.stderr
        assert server.client.status("s")["records"] == 2


@pytest.mark.parametrize("port", ["eighty", "70000", "tcp://8000", "tcp://localhost:8000", "http://127.0.0.1:8000"])
def test_a_wrong_value_is_refused_with_the_name_of_its_variable(environment, port):
    environment["STREAMDETECT_PORT"] = port
    with pytest.raises(InputError, match=r"^port: Input should be .* \(from STREAMDETECT_PORT\)$"):
        ServerSettings.load()
    with pytest.raises(InputError, match=r"^port: Input should be .* 65535$"):
        ServerSettings.load(port=70_000)
