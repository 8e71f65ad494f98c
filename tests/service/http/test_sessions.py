"""A browser's session, from sign-in to each of the ways that it ends."""

import asyncio
import hashlib
import time
from contextlib import closing

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from streamdetect import InputError
from streamdetect.service.http import sessions
from streamdetect.service.http.sessions import Sessions
from streamdetect.store import catalogue
from streamdetect.store.database import Database
from tests.servers import Server, wait_for

ADMIN, READER = "admin-s3cret", "read-s3cret"
TOKENS = {"admin": ADMIN.encode(), "read": READER.encode()}


def credentials(cookie=None, token=None):
    headers = {"Cookie": cookie and f"streamdetect={cookie}", "Authorization": token and f"Bearer {token}"}
    return {name: value for name, value in headers.items() if value}


def call(server, method, path="/v1/session", cookie=None, token=None, **options):
    """Sends just the cookie given, as someone who has copied it would."""
    request = httpx.Request(method, server.url + path, headers=credentials(cookie, token), **options)
    return server.http.send(request)


def sign_in(server, token, cookie=None):
    return call(server, "POST", token=token, cookie=cookie).cookies["streamdetect"]


def roles(server, *cookies):
    return [call(server, "GET", cookie=cookie).json()["roles"] for cookie in cookies]


def subscribe(server, stream, **given):
    url = f"{server.url.replace('http', 'ws')}/v1/alerts/ws?stream={stream}"
    return connect(url, additional_headers=credentials(**given), proxy=None)


def refuse(*_):
    raise InputError("the disk is full", "disk_full", status=507)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), token=ADMIN, read_token=READER) as running:
        yield running
        assert [entry for entry in running.log() if entry["level"] == "error"] == []


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


def test_sign_out_ends_copies_of_the_cookie_and_no_other_session(guarded, stream):
    copied, other = sign_in(guarded, ADMIN), sign_in(guarded, ADMIN)
    assert call(guarded, "PUT", f"/v1/streams/{stream}", copied, json={}).is_success
    assert call(guarded, "DELETE", cookie=copied).status_code == 204
    assert call(guarded, "PUT", f"/v1/streams/{stream}", copied, json={}).status_code == 401
    assert roles(guarded, copied, other) == [[], ["admin"]]


def test_only_a_token_starts_a_session_and_it_ends_the_one_that_it_replaces(guarded):
    first = sign_in(guarded, ADMIN)
    assert "Set-Cookie" not in call(guarded, "POST", cookie=first).headers
    second = sign_in(guarded, READER, cookie=first)
    assert roles(guarded, first, second, ADMIN) == [[], ["read"], []]


def test_sign_out_closes_that_sessions_websocket_alone(guarded, stream):
    leaving, staying = sign_in(guarded, READER), sign_in(guarded, READER)
    guarded.client.configure(stream, {"valid_range": {"cpu": [0, 1]}})
    with (
        subscribe(guarded, stream, cookie=leaving) as closed,
        subscribe(guarded, stream, cookie=staying) as other_browser,
        subscribe(guarded, stream, cookie=leaving, token=READER) as program,
    ):
        call(guarded, "DELETE", cookie=leaving)
        [alert] = guarded.client.post(stream, {"cpu": 2})["alerts"]
        with pytest.raises(ConnectionClosedError, match=r"1008.*the session has ended"):
            closed.recv(60)
        assert alert["incident"] in other_browser.recv(60)
        assert alert["incident"] in program.recv(60)
    wait_for(lambda: "streamdetect_subscribers 0.0" in call(guarded, "GET", "/metrics", staying).text)


def test_readers_push_out_only_the_oldest_readers(guarded):
    admin = sign_in(guarded, ADMIN)
    readers = [sign_in(guarded, READER) for _ in range(sessions.MAX_SESSIONS + 1)]
    assert roles(guarded, admin, readers[0], readers[1], readers[-1]) == [["admin"], [], ["read"], ["read"]]


def test_a_crash_keeps_sessions_and_sign_outs_and_a_new_token_ends_its_own(tmp_path):
    with Server(tmp_path, token=ADMIN, read_token=READER, log_level="debug") as server:
        admin, signed_out, reader = (sign_in(server, token) for token in (ADMIN, ADMIN, READER))
        call(server, "DELETE", cookie=signed_out)
        server.kill()
        server.settings["read_token"] = "another"
        assert roles(server.start(), admin, signed_out, reader) == [["admin"], [], []]
    kept = b"".join(file.read_bytes() for file in (*server.data_dir.iterdir(), server.log_file))
    assert hashlib.sha256(admin.encode()).digest() in kept
    for secret in (admin.encode(), ADMIN.encode(), hashlib.sha256(ADMIN.encode()).digest()):
        assert secret not in kept


@pytest.mark.parametrize("between", [{}, {"read": b"another"}, {"admin": TOKENS["read"]}])
def test_going_back_to_an_old_token_brings_no_session_back(database, between):
    cookie = asyncio.run(Sessions(database, TOKENS).start("read"))
    assert Sessions(database, TOKENS).find(cookie)
    assert not Sessions(database, between).find(cookie)
    assert not Sessions(database, TOKENS).find(cookie)


def test_a_session_expires_and_takes_its_websocket_along(database, monkeypatch):
    known = Sessions(database, TOKENS)
    cookie = asyncio.run(known.start("admin"))
    expiry = time.time() + sessions.LIFETIME_SECONDS
    last_moment = known.find(cookie).expires_at - 0.01
    monkeypatch.setattr(time, "time", lambda: last_moment)
    assert known.find(cookie)
    asyncio.run(asyncio.wait_for(known.wait_for_end(cookie), 60))
    monkeypatch.setattr(time, "time", lambda: expiry)
    assert not known.find(cookie)
    assert not Sessions(database, TOKENS).find(cookie)


def test_neither_a_check_nor_a_strangers_sign_out_touches_the_store(database):
    known = Sessions(database, TOKENS)
    cookie = asyncio.run(known.start("admin"))
    database.close()
    asyncio.run(known.end("unknown"))
    assert known.find(cookie).role == "admin"


def test_on_a_full_disk_sessions_start_and_end_and_are_saved_once_there_is_room(database, monkeypatch):
    async def run():
        known = Sessions(database, TOKENS)
        old = await known.start("admin")
        with monkeypatch.context() as full:
            full.setattr(database, "commit", refuse)
            new = await known.start("admin")
            for _ in range(2):  # a second try must not pass for a sign-out that outlasts a restart
                with pytest.raises(InputError, match="disk is full"):
                    await known.end(old)
            assert known.find(new)
            assert not known.find(old)
        await asyncio.to_thread(wait_for, lambda: Sessions(database, TOKENS).find(new))
        assert not Sessions(database, TOKENS).find(old)

    asyncio.run(run())


def test_a_start_with_a_new_token_on_a_full_disk_ends_the_old_sessions_all_the_same(database, monkeypatch):
    async def run():
        old = await Sessions(database, TOKENS).start("admin")
        with monkeypatch.context() as full:
            full.setattr(database, "commit", refuse)
            known = Sessions(database, {"admin": b"another"})
        assert not known.find(old)
        await asyncio.to_thread(wait_for, lambda: not Sessions(database, TOKENS).find(old))

    asyncio.run(run())


def test_a_damaged_note_only_signs_everyone_out(database):
    old = asyncio.run(Sessions(database, TOKENS).start("admin"))
    database.commit(catalogue.set_note("", "sessions", catalogue.note(database, "", "sessions")[:-5]))
    known = Sessions(database, TOKENS)
    assert not known.find(old)
    assert known.find(asyncio.run(known.start("admin")))
