import sqlite3

import numpy as np
import pytest

from streamdetect import InputError, Pipeline
from tests.samples import as_array, noise, opened, records, spiked
from tests.servers import Server, wait_for


def scores(client, stream, rows):
    return as_array(client.post(stream, rows, scores=True)["scores"]["auto"]["score"])


def library_scores(rows, last, settings=None):
    return Pipeline(settings).process(rows).scores["auto"].score[-last:]


def test_unlikely_closes_the_incident_and_keeps_its_like_quiet(server, stream):
    [alert] = server.client.post(stream, records([*noise(1000), 70]))["alerts"]
    judged = server.client.feedback(alert["incident"], "unlikely")
    assert (judged["verdict"], judged["last"]["state"]) == ("unlikely", "resolved")
    values = noise(6000, seed=1)
    values[[1500, 3000, 4500]] = 71, 30, 150
    later = opened(server.client.post(stream, records(values))["alerts"])
    assert [alert["seq"] - 1001 for alert in later] == [3000, 4500]


def test_discordant_makes_what_began_there_normal_even_when_frozen(server, stream):
    server.client.configure(stream, {"freeze_after": 400})
    shifted, later = records(noise(600, seed=1, mean=80)), records(noise(500, seed=2, mean=80))
    alerts = server.client.post(stream, records(noise(1000)) + shifted)["alerts"]
    assert alerts[-1]["state"] != "resolved"
    assert alerts[-1]["start_seq"] == 1000
    server.client.feedback(alerts[0]["incident"], "discordant")
    np.testing.assert_array_equal(
        scores(server.client, stream, later), library_scores(shifted + later, 500, {"freeze_after": 400})
    )
    assert opened(server.client.post(stream, records(noise(50)))["alerts"])


def test_contaminated_replays_the_key_without_the_records_which_stay_visible(server, stream):
    settings = {"key_field": "host"}
    server.client.configure(stream, settings)
    rows = [row | {"host": "ab"[index % 2]} for index, row in enumerate(records(noise(3000)))]
    for row in rows[1500:1506:2]:
        row["cpu"] = 9999.0
    alerts = server.client.post(stream, rows[:2400])["alerts"]
    [ended] = [alert for alert in alerts if alert["state"] == "resolved" and alert["key"] == "a"]
    server.client.feedback(ended["incident"], "contaminated")
    span = range(ended["start_seq"], ended["end_seq"] + 1)
    clean = [row for seq, row in enumerate(rows) if not (seq in span and row["host"] == "a")]
    assert 9999.0 not in [row["cpu"] for row in clean]
    got = scores(server.client, stream, rows[2400:])
    np.testing.assert_array_equal(got, library_scores(clean, 600, settings))
    assert not np.array_equal(got, library_scores(rows, 600, settings))
    assert server.http.get(f"/v1/streams/{stream}/records?from_seq=1500&limit=1").json()["records"] == [rows[1500]]


def test_a_verdict_is_given_once(server, stream):
    incident = server.client.post(stream, records(spiked()))["alerts"][0]["incident"]
    assert server.client.feedback(incident, "unlikely") == server.client.feedback(incident, "unlikely")
    for name, verdict, status in ((incident, "discordant", 409), (incident, "odd", 422), ("nothing", "unlikely", 404)):
        with pytest.raises(InputError) as refusal:
            server.client.feedback(name, verdict)
        assert refusal.value.status == status


def test_feedback_and_rules_survive_a_crash_and_a_lost_checkpoint(tmp_path):
    """Three streams get the same history; one is left alone, one crashes, and one is rebuilt from its log."""

    def history(client, stream):
        for seed, verdict in enumerate(("contaminated", "discordant", "unlikely")):
            alerts = client.post(stream, records(spiked(seed=seed, size=40 + 20 * seed)))["alerts"]
            client.feedback(opened(alerts)[-1]["incident"], verdict)
            client.configure(stream, {"frozen": seed == 0, "sensitivity": 1 + seed})
            client.post(stream, records(noise(200, seed=9, mean=50.5)))
            client.configure(stream, {})

    def future(client, stream):
        reply = client.post(stream, records(spiked(3000, at=[500, 2000], seed=7)), scores=True)
        return reply["scores"], [(alert["seq"], alert["message"]) for alert in reply["alerts"]]

    with Server(tmp_path, checkpoint_interval="1h") as server:
        for stream in ("plain", "crashed", "rebuilt"):
            history(server.client, stream)
        expected = future(server.client, "plain")
        server.kill()
        database = sqlite3.connect(server.data_dir / "store.sqlite")
        with database:
            assert database.execute("UPDATE snapshots SET snapshot = zeroblob(99) WHERE stream = 'rebuilt'").rowcount
        database.close()
        server.start()
        assert future(server.client, "crashed") == expected
        assert future(server.client, "rebuilt") == expected
        assert [entry["stream"] for entry in server.log() if "damaged" in entry["message"]] == ["rebuilt"]


def test_new_detectors_are_rebuilt_from_the_records_without_sending_old_alerts(server, stream):
    rows, settings = records([*spiked(), 500]), {"detectors": [{"type": "mahalanobis"}, {"type": "auto"}]}
    before = server.client.post(stream, rows)["alerts"]
    status = server.client.configure(stream, settings)
    assert (status["records"], status["generation"], status["open_incidents"]) == (len(rows), 2, 0)
    *kept, ending = server.client.alerts(stream)
    assert kept == before
    assert (ending["state"], ending["incident"]) == ("resolved", before[-1]["incident"])
    later = records(noise(300, seed=3))
    reply = server.client.post(stream, later, scores=True)
    expected = Pipeline(settings).process(rows + later).scores["mahalanobis"].score[-300:]
    np.testing.assert_array_equal(as_array(reply["scores"]["mahalanobis"]["score"]), expected)
    assert reply["alerts"] == []


def test_a_new_key_field_applies_to_the_stored_records(server, stream):
    rows = [row | {"unit": index % 3} for index, row in enumerate(records(noise(900)))]
    server.client.post(stream, rows[:600])
    assert server.client.configure(stream, {"key_field": "unit"})["keys"] == 3
    np.testing.assert_array_equal(
        scores(server.client, stream, rows[600:]), library_scores(rows, 300, {"key_field": "unit"})
    )


def test_silence_opens_once_by_timer_and_the_next_record_resolves_it(server, stream):
    history = f"{stream}-history"
    for name in (stream, history):
        server.client.configure(name, {"key_field": "host", "silence_after": "1s"})
        server.client.post(name, [{"host": "a", "cpu": 1}, {"host": "b", "cpu": 1}], backfill=name == history)

    def silent_while_b_sends():
        server.client.post(stream, {"host": "b", "cpu": 1})
        return [alert for alert in server.client.alerts(stream) if alert["key"] == "a"]

    [alert] = wait_for(silent_while_b_sends)
    assert (alert["kind"], alert["state"], alert["backfill"]) == ("silence", "open", False)
    ending = next(each for each in server.client.post(stream, {"host": "a", "cpu": 1})["alerts"] if each["key"] == "a")
    assert (ending["incident"], ending["state"]) == (alert["incident"], "resolved")
    assert server.client.alerts(history) == []


def test_silence_is_judged_at_the_learnt_pace_by_default(server, stream):
    for _ in range(10):
        server.client.post(stream, {"cpu": 1})
    [alert] = wait_for(lambda: server.client.alerts(stream))
    assert alert["message"].startswith("no records for")
    assert server.client.feedback(alert["incident"], "unlikely")["last"]["state"] == "resolved"
    assert server.client.post(stream, {"cpu": 1})["alerts"] == []
