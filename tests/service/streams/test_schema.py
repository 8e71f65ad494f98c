"""A stream's settings and schema change only with a commit, and never by a slip."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamdetect import InputError, Pipeline
from tests.samples import as_array, noise, opened, records, spiked
from tests.servers import Server, query, unique_name, wait_for

ALERT = Pipeline().process(records(spiked())).alerts[0]


def stored(server, stream):
    return server.http.get(f"/v1/streams/{stream}/records?limit=100000").json()["records"]


def test_a_record_with_an_empty_list_is_stored(server, stream):
    assert server.client.post(stream, [{"cpu": 5}])["accepted"] == 1
    assert server.http.post(f"/v1/streams/{stream}/records", json={"cpu": 6, "events": []}).json()["accepted"] == 1
    assert stored(server, stream) == [{"cpu": 5}, {"cpu": 6}]


def test_a_request_whose_models_are_too_large_leaves_no_trace(server, stream):
    server.client.configure(stream, {"detectors": [{"type": "mahalanobis", "scope": "sliding", "window": 10**6}]})
    wide = {"ts": "2026-01-01T00:00:00Z", "note": "x"} | {f"f{number}": 1 for number in range(200)}
    with pytest.raises(InputError) as refusal:
        server.client.post(stream, wide)
    assert refusal.value.code == "state_too_large"
    server.client.post(stream, {"note": 7})
    status = server.client.status(stream)
    assert (status["schema"]["numeric_fields"], status["schema"]["time_field"]) == (["note"], None)
    assert stored(server, stream) == [{"note": 7}]


def test_records_that_race_a_put_are_read_under_the_settings_in_force_at_their_place(server, stream):
    server.client.configure(stream, {})
    enough = threading.Event()

    def post():
        while not enough.is_set():
            server.http.post(
                f"/v1/streams/{stream}/records", json={"ts": "2026-01-01 12:00", "v": 1}
            ).raise_for_status()

    with ThreadPoolExecutor(6) as pool:
        posting = [pool.submit(post) for _ in range(6)]
        try:
            for zone in ["Asia/Tokyo", "UTC"] * 8:
                count = server.client.configure(stream, {"timezone": zone})["records"]
                wait_for(lambda count=count: server.client.status(stream)["records"] > count + 10)
        finally:
            enough.set()
    assert [each.result() for each in posting] == [None] * 6
    changes = [
        json.loads(c) for (c,) in query(server, "SELECT change FROM changes WHERE stream = ? ORDER BY id", stream)
    ]
    for seq, record in enumerate(stored(server, stream)):
        zone = [change for change in changes if change["seq"] <= seq][-1]["settings"]["timezone"]
        assert record["ts"][11:13] == {"UTC": "12", "Asia/Tokyo": "03"}[zone], seq


def test_records_that_race_a_deletion_do_not_bring_back_its_settings(server):
    with ThreadPoolExecutor(5) as pool:
        for _ in range(15):
            server.client.configure(stream := unique_name(), {"timezone": "Asia/Tokyo"})
            body = [{"ts": "2026-01-01 12:00", "v": 1}] * 500
            work = [pool.submit(server.client.post, stream, body) for _ in range(2)]
            work += [pool.submit(server.client.delete, stream)]
            work += [pool.submit(server.client.post, stream, body) for _ in range(2)]
            assert not any(each.exception() for each in work)
            server.client.post(stream, body)
            assert {record["ts"] for record in stored(server, stream)} == {"2026-01-01T12:00:00Z"}


def test_a_field_that_begins_with_words_is_scored_once_numbers_come(server, stream):
    rows = [{"cpu": "starting"}, {"cpu": "warming"}, *records(spiked())]
    for row in rows[:3]:
        server.client.post(stream, row)
    reply = server.client.post(stream, rows[3:], scores=True)
    assert [alert["seq"] for alert in opened(reply["alerts"])] == [1002]
    expected = Pipeline().process(rows).scores["auto"].score[3:]
    np.testing.assert_array_equal(as_array(reply["scores"]["auto"]["score"]), expected)
    assert stored(server, stream)[:3] == rows[:3]


def test_numbers_in_a_field_that_has_settled_as_text_get_a_warning(server, stream):
    server.client.post(stream, [{"temp": "E01", "rpm": 1}, {"temp": "E02", "rpm": 1}])
    replies = [server.client.post(stream, {"temp": 20 + step / 4, "rpm": 1}) for step in range(10)]
    assert "'temp' began as text" in replies[-1]["warnings"][0]
    server.client.configure(stream, {"fields": ["rpm", "temp"]})
    assert server.client.post(stream, {"temp": 21, "rpm": 1})["warnings"] == []
    assert server.client.status(stream)["missing"]["temp"] == 12


def test_hosts_that_follow_a_probe_get_their_own_models_also_after_a_replay(tmp_path):
    rows = [row | {"host": f"h{n % 3}", "service": "web"} for n, row in enumerate(records(noise(600), timed=True))]
    with Server(tmp_path) as server:
        server.client.post("s", {"test": 1})
        assert server.client.post("s", rows)["warnings"] == []
        before = server.client.status("s")
        assert (before["keys"], before["schema"]["evident_key"]) == (4, ["host", "service"])
        server.kill()
        assert server.start().http.get("/v1/streams/s/keys").json()["keys"] == ["h0/web", "h1/web", "h2/web"]


def test_a_key_that_is_inferred_late_leaves_the_earlier_kind_of_record_its_models(server, stream):
    server.client.post(stream, records(noise(1500), timed=True))
    server.client.post(stream, records([1], "disk", timed=True, first=1500, host="a", device="sda"))
    [alert] = server.client.post(stream, records([500], timed=True, first=1501))["alerts"]
    assert (alert["key"], server.client.status(stream)["keys"]) == (None, 2)


def test_a_put_whose_models_cannot_be_built_is_refused_and_undone(server, stream):
    settings = {"align": {"sensor_field": "sensor"}}
    server.client.configure(stream, settings)
    server.client.post(
        stream, [row | {"sensor": f"s{n}"} for n, row in enumerate(records(noise(200), "value", timed=True))]
    )
    with pytest.raises(InputError, match="MiB a key"):
        server.client.configure(stream, settings | {"detectors": [{"type": "mahalanobis", "window": 10**6}]})
    status = server.client.status(stream)
    assert (status["settings"]["detectors"][0]["type"], status["error"]) == ("auto", None)
    assert server.client.post(stream, records([1], "value", timed=True, first=200, sensor="s0"))["accepted"] == 1


def test_asking_for_one_series_also_applies_to_the_stored_records(server, stream):
    server.client.post(stream, [{"host": host, "cpu": 1} for host in "abc"])
    assert server.client.status(stream)["keys"] == 3
    assert server.client.configure(stream, {"key_field": []})["keys"] == 1


def test_hosts_that_are_scored_as_one_series_get_a_warning_in_each_reply(server, stream):
    server.client.post(stream, {"cpu": 1})
    warnings = [server.client.post(stream, {"cpu": 1, "host": host})["warnings"] for host in "aabab"]
    assert [len(each) for each in warnings] == [0, 0, 1, 1, 1]
    assert "key_field" in warnings[-1][0]
    server.client.configure(stream, {"key_field": []})
    assert [server.client.post(stream, {"cpu": 1, "host": host})["warnings"] for host in "ab"] == [[], []]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"key_field": "hots"}, "did you mean 'host'"),
        ({"fields": ["vaule"]}, "did you mean 'value'"),
        ({"fields": ["load", "VALUE"]}, "did you mean 'value'"),
        ({"fields": ["x"]}, "the fields are host, load, ts, value"),
        ({"time_field": "when"}, "the fields are"),
        ({"overrides": [{"keys": "*", "valid_range": {"laod": [0, 1]}}]}, "did you mean 'load'"),
        ({"active_when": {"field": "lod", "above": 1}}, "did you mean 'load'"),
    ],
)
def test_a_misspelt_field_is_refused_with_the_nearest_name(server, stream, settings, words):
    server.client.post(stream, records(noise(5), "value", timed=True, host="a", load=1))
    before = server.client.status(stream)
    with pytest.raises(InputError, match=words) as refusal:
        server.client.configure(stream, settings)
    assert refusal.value.status == 422
    assert server.http.post(f"/v1/streams/{stream}/backtest", json=settings).status_code == 422
    after = server.client.status(stream)
    assert (after["settings"], after["generation"]) == (before["settings"], before["generation"])
    server.client.configure(stream, settings, new_fields=True)
    assert server.client.configure(stream, settings | {"sensitivity": 2})["settings"]["sensitivity"] == 2


def test_a_field_that_is_still_to_come_may_be_named(server, stream):
    server.client.post(stream, {"cpu1": 1})
    assert server.client.configure(stream, {"fields": ["cpu1", "cpu2", "disk"]})["fields"] == ["cpu1", "cpu2", "disk"]


def test_a_rebuild_that_would_lose_a_frozen_model_needs_the_users_word(tmp_path):
    settings = {"retention": "1s", "freeze_after": 800}
    with Server(tmp_path, checkpoint_interval="1ms") as server:
        server.client.configure("s", settings)
        server.client.post("s", records(noise(1000)))
        wait_for(lambda: server.client.status("s")["kept_from"] == 1000)
        with pytest.raises(InputError, match="discard_models") as refusal:
            server.client.configure("s", settings | {"timezone": "Asia/Tokyo"})
        assert refusal.value.status == 409
        server.client.configure("s", settings | {"sensitivity": "high"})
        assert opened(server.client.post("s", {"cpu": 500})["alerts"])
        assert (
            server.client.configure("s", settings | {"timezone": "Asia/Tokyo"}, discard_models=True)["generation"] == 2
        )


def test_a_start_applies_what_changed_in_the_file_and_never_undoes_a_put(tmp_path):
    config = tmp_path / "settings.toml"

    def restart_with(entry):
        config.write_text(f"[streams.s]\n{entry}")
        server.stop()
        return server.start().client.status("s")

    config.write_text('[streams.s]\nretention = "5s"')
    with Server(tmp_path, "--config", config, checkpoint_interval="1ms") as server:
        server.client.configure("s", {"retention": "90d"})
        server.client.post("s", records(noise(100)))
        query(server, "DELETE FROM notes WHERE topic = 'declared s'")  # as in a store of format 1
        assert restart_with('retention = "5s"')["settings"]["retention"] == "90d"
        assert [entry["settings"] for entry in server.log() if entry["level"] == "warning" and "settings" in entry]
        settings = restart_with('retention = "5s"\nfrozen = true')["settings"]
        assert (settings["retention"], settings["frozen"]) == ("90d", True)
        assert restart_with('retention = "1s"')["settings"]["frozen"] is False

        wait_for(lambda: server.client.status("s")["kept_from"] == 100)
        status = restart_with(entry := 'retention = "2s"\ntimezone = "Asia/Tokyo"')
        assert (status["settings"]["timezone"], status["generation"]) == ("UTC", 1)
        assert "discard_models" in status["unapplied"]
        agreed = server.client.configure("s", {"retention": "90d", "timezone": "Asia/Tokyo"}, discard_models=True)
        for status in (agreed, restart_with(entry)):
            assert (status["unapplied"], status["settings"]["retention"]) == (None, "90d")

        server.client.delete("s")
        server.client.post("s", {"cpu": 1})
        assert server.client.status("s")["settings"]["timezone"] == "Asia/Tokyo"


def test_a_posted_alert_cannot_take_over_a_stream_that_was_made_for_records(server, stream):
    server.client.configure(stream, {})
    response = server.http.post("/v1/alerts", json={"alerts": [ALERT | {"stream": stream, "incident": stream}]})
    assert (response.status_code, response.json()["error"]["code"]) == (409, "stream_in_use")
    assert server.client.post(stream, {"cpu": 1})["accepted"] == 1
    assert server.client.alerts(stream) == []
