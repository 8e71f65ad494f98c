import hmac
import json
import time

import pytest

from streamdetect.integrations.receivers.filters import ReceiverFilter
from streamdetect.settings.integrations import WebhookSettings
from tests.integrations.stack import Site, configured
from tests.samples import noise, opened, records, spiked
from tests.servers import wait_for

SECRET_PATH = "/dead/T0KEN-in-the-url"


@pytest.fixture
def site():
    with Site() as running:
        yield running


def test_delivery_is_signed_ordered_and_complete_across_a_crash_and_a_dead_receiver_delays_no_one(site, tmp_path):
    toml = f"""
    [[webhooks]]
    url = "{site.url}/all"
    secret = "shared"
    [[webhooks]]
    url = "{site.url}/changes"
    streams = ["we*"]
    kinds = ["change"]
    [[webhooks]]
    url = "{site.url}{SECRET_PATH}"
    name = "pager"
    """
    site.statuses[SECRET_PATH] = 503
    with configured(tmp_path, toml) as server:
        server.client.post("web", records([*spiked(2_000, [500, 1_000]), *noise(500, 1, mean=70)]))
        alerts = server.client.alerts()
        assert wait_for(lambda: site.got("/all") == alerts)
        for _, headers, body in (post for post in site.posts if post[0] == "/all"):
            assert headers["X-Streamdetect-Signature"] == "sha256=" + hmac.new(b"shared", body, "sha256").hexdigest()
        assert wait_for(lambda: site.got("/changes") == alerts[-2:])

        wait_for(lambda: server.client.status("web")["failing_receivers"] == ["pager"])
        served = [server.http.get(path).text for path in ("/v1/integrations", "/metrics", "/v1/streams")]
        assert json.loads(served[0])["receivers"][2]["backlog"] == len(alerts)
        assert 'streamdetect_receiver_up{receiver="pager"} 0' in served[1]

        server.kill()
        del site.statuses[SECRET_PATH]
        server.start()
        assert wait_for(lambda: site.got(SECRET_PATH) == alerts)
        assert "T0KEN" not in "".join([*served, server.log_file.read_text()])


def test_one_outage_is_one_slack_message_and_backfill_pages_only_if_it_lasts(site, tmp_path):
    toml = f"""
    [[webhooks]]
    url = "{site.url}/slack"
    format = "slack"
    group_wait = "6s"
    streams = ["fleet"]
    [[webhooks]]
    url = "{site.url}/history"
    streams = ["history"]
    [streams.fleet]
    key_field = "host"
    """
    hosts = [f"<!channel>{number}" for number in range(40)]
    with configured(tmp_path, toml) as server:
        server.client.post("fleet", [row for host in hosts for row in records(noise(300), host=host)])
        for host in hosts:
            server.client.post("fleet", records([99], host=host))
        [message] = wait_for(lambda: site.got("/slack"))
        assert "40 incidents opened" in message["text"]
        assert "<!channel>" not in message["text"]

        _, lasting = opened(
            server.client.post("history", records(spiked(1_500, [700, 1_499])), backfill=True)["alerts"]
        )
        time.sleep(0.5)
        assert site.got("/history") == []
        server.client.post("history", records([50.0]))
        assert [alert["incident"] for alert in wait_for(lambda: site.got("/history"))] == [lasting["incident"]]


def heard(events, **settings):
    """`events` are (time, incident, state). Returns those that a receiver with these settings is told of."""
    chosen, notices = ReceiverFilter(WebhookSettings(url="http://127.0.0.1:1", **settings), {}), []
    for number, (now, incident, state) in enumerate(events):
        alert = {"id": number, "incident": incident, "state": state, "stream": "s", "key": None, "score": 6}
        notices += chosen.admit(alert | {"kind": "outlier"}, now)
    return [(notice.alert["incident"], notice.alert["state"]) for notice in notices + chosen.release(1e9)]


def test_a_minimum_duration_drops_short_incidents():
    events = [(0, "a", "open"), (59, "a", "resolved"), (100, "b", "open"), (161, "b", "resolved")]
    assert heard(events, min_duration="1m") == [("b", "open"), ("b", "resolved")]


def test_a_cooldown_drops_what_ends_within_it_but_not_what_outlasts_it():
    events = [(0, "a", "open"), (5, "a", "resolved"), (10, "b", "open"), (15, "b", "resolved"), (20, "c", "open")]
    assert heard(events, cooldown="1m") == [("a", "open"), ("a", "resolved"), ("c", "open")]


def test_a_minimum_score():
    assert heard([(0, "a", "open")], min_score=7) == []
