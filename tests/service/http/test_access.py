import shutil
import ssl
import subprocess

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from streamdetect import Client, InputError
from tests.servers import Server, run_cli

TOKENS = {"token": "admin-s3cret", "ingest_token": "ingest-s3cret", "read_token": "read-s3cret"}


def handshake(server, **headers):
    try:
        with connect(f"{server.url.replace('http', 'ws')}/v1/alerts/ws", additional_headers=headers, proxy=None):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), log_level="debug", **TOKENS) as running:
        running.client.post("s", {"cpu": 1})
        yield running
        assert "s3cret" not in running.log_file.read_text()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.rebound.example"},
    ],
)
def test_a_web_page_can_neither_write_nor_read_nor_subscribe(server, stream, headers):
    assert server.http.post(f"/v1/streams/{stream}/records", content='{"a":1}', headers=headers).status_code == 403
    assert server.http.get("/v1/alerts", headers=headers).status_code == 403
    assert server.http.get(f"/v1/streams/{stream}").status_code == 404
    if "Host" not in headers:
        assert handshake(server, **headers) == 403


def test_our_own_page_needs_no_token_on_loopback(server):
    assert server.http.get("/v1/streams", headers={"Origin": server.url}).status_code == 200
    assert handshake(server, Origin=server.url) == 101


def test_another_address_needs_a_token(tmp_path):
    refused = run_cli("serve", "--host", "0.0.0.0", "--data-dir", tmp_path / "data")
    assert refused.returncode == 1
    assert refused.stderr == "Error: listening on 0.0.0.0 needs a token: set STREAMDETECT_TOKEN\n"


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/streams/s/records", "read_token"),
        ("GET", "/metrics", "read_token"),
        ("POST", "/v1/streams/s/score", "read_token"),
        ("POST", "/v1/streams/s/records", "ingest_token"),
        ("POST", "/v1/streams/s/records?scores=1", "ingest_token"),
        ("PUT", "/v1/streams/records", None),
        ("DELETE", "/v1/streams/none", None),
        ("POST", "/v1/incidents/records/feedback", None),
    ],
)
def test_each_token_opens_only_its_own_routes(guarded, method, path, allowed):
    def status(token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return guarded.http.request(method, path, json={"cpu": 1}, headers=headers).status_code

    assert [status(None), status("wrong")] == [401, 401]
    for name, token in TOKENS.items():
        assert (status(token) not in (401, 403)) == (name in ("token", allowed))


def test_the_websocket_and_the_client_need_the_token_and_the_health_check_does_not(guarded):
    assert guarded.http.get("/healthz").status_code == 200
    assert [handshake(guarded, Authorization=f"Bearer {token}") for token in ("x", *TOKENS.values())] == [
        401,
        101,
        403,
        101,
    ]
    with Client(guarded.url, "wrong") as client, pytest.raises(InputError, match="valid token"):
        client.subscribe()


def test_a_browser_trades_the_token_for_a_cookie(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as browser:
        cookie = browser.post("/v1/session", headers={"Authorization": "Bearer read-s3cret"}).headers["Set-Cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=strict" in cookie
        assert "s3cret" not in cookie
        assert browser.get("/v1/session").json()["roles"] == ["read"]
        assert browser.delete("/v1/streams/s").status_code == 403
        assert handshake(guarded, Cookie=cookie.partition(";")[0], Origin=guarded.url) == 101
        assert handshake(guarded, Cookie=cookie.partition(";")[0], Origin="http://127.0.0.1:1") == 403
        browser.delete("/v1/session")
        assert browser.get("/v1/streams").status_code == 401


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with (
        Server(tmp_path, "--tls-certificate", certificate, "--tls-key", key) as server,
        Client(server.url.replace("http", "https"), tls=ssl.create_default_context(cafile=certificate)) as client,
    ):
        client.configure("s", {"valid_range": {"cpu": [0, 1]}})
        alerts = client.subscribe()
        assert client.post("s", {"cpu": 2})["alerts"] == [next(alerts)]
        alerts.close()
