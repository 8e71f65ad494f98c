"""Short incidents against a real Alertmanager, whose waits are scaled down."""

import json
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from streamdetect.integrations.receivers.alertmanager import read_status
from streamdetect.integrations.receivers.filters import ReceiverFilter
from streamdetect.settings.integrations import AlertmanagerSettings
from tests.integrations.stack import Site, alertmanager, configured, get_json, noise
from tests.samples import opened, records
from tests.servers import wait_for

SHIPPED_ROUTE = yaml.safe_load((Path(__file__).parents[3] / "docker/alertmanager.yml").read_text())["route"]
WAITS = {"group_wait": "8s", "group_interval": "10s"}


def test_a_status_that_hangs_delays_no_page(tmp_path):
    asked, over = [], threading.Event()

    def status():
        asked.append(True)
        over.wait()
        return ""

    with Site(status) as site:
        try:
            with configured(tmp_path, f'[[alertmanagers]]\nurl = "{site.url}"\nresend = "1s"') as server:
                server.client.post("web", records(noise(300)))
                before = len(asked)
                wait_for(lambda: len(asked) > before)  # one has just begun to hang
                server.client.post("web", records([500]))
                wait_for(lambda: any(site.got("/api/v2/alerts")), 6)
        finally:
            over.set()


class OnCall:
    def __init__(self, server, manager, manager_url, pager):
        self.server, self.manager, self._manager_url, self._pager = server, manager, manager_url, pager

    def short_incident(self, host):
        """One that ends as soon as Alertmanager has it. Returns its name."""
        [alert] = opened(self.server.client.post("web", records([*noise(300), 500], host=host))["alerts"])
        wait_for(lambda: alert["incident"] in json.dumps(get_json(f"{self._manager_url}/api/v2/alerts")))
        endings = self.server.client.post("web", records(noise(60, 1), host=host))["alerts"]
        assert endings[-1]["state"] == "resolved"
        return alert["incident"]

    def told(self, incident):
        """The states that the pager has heard of, without repeats."""
        alerts = [alert for page in self._pager.got("/page") for alert in page["alerts"]]
        return list(dict.fromkeys(each["status"] for each in alerts if each["labels"]["incident"] == incident))


@contextmanager
def on_call(folder, route):
    with Site() as pager:
        manager, url = alertmanager(folder, f"{pager.url}/page", **route | WAITS)
        toml = f'[[alertmanagers]]\nurl = "{url}"\n[streams.web]\nkey_field = "host"\nsilence_after = "never"'
        with manager, configured(folder, toml) as server:
            yield OnCall(server, manager, url, pager)


@pytest.mark.parametrize("route", [SHIPPED_ROUTE, {}], ids=["shipped", "default"])
def test_a_short_incident_notifies_and_resolves_in_a_new_group_and_in_an_old_one(tmp_path, route):
    with on_call(tmp_path, route) as stack:
        first = stack.short_incident("a")
        wait_for(lambda: stack.told(first), 30)
        second = stack.short_incident("b")
        wait_for(lambda: "resolved" in stack.told(second))
        assert stack.told(first) == stack.told(second) == ["firing", "resolved"]


def test_a_short_incident_outlives_a_crash_of_either_side(tmp_path):
    with on_call(tmp_path, SHIPPED_ROUTE) as stack:
        first = stack.short_incident("a")
        wait_for(lambda: not stack.server.http.get("/v1/integrations").json()["receivers"][0]["backlog"])
        stack.server.kill()
        stack.server.start()
        wait_for(lambda: "resolved" in stack.told(first))

        second = stack.short_incident("b")
        stack.manager.__exit__()
        time.sleep(15)  # past the time at which it would have resolved
        assert stack.told(second) == []
        stack.manager.__enter__()
        wait_for(lambda: "resolved" in stack.told(second))
        assert stack.told(first) == stack.told(second) == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("route", "seconds"),
    [
        ({}, 300),
        (SHIPPED_ROUTE, 60),
        ({"group_interval": "5s"}, 30),
        ({"routes": [{"group_interval": "1s"}]}, 300),
        (WAITS | {"routes": [{"matchers": ["a=b"], "routes": [{"group_wait": "10m30s"}]}]}, 630),
        ({"routes": [{"group_interval": "1d"}]}, 3_600),
    ],
)
def test_the_longest_wait_is_read_from_alertmanagers_routes(tmp_path, route, seconds):
    manager, url = alertmanager(tmp_path, "http://127.0.0.1:1", **route)
    began = time.time()
    with manager:
        status = read_status(json.dumps(get_json(f"{url}/api/v2/status")).encode())
    assert status.wait == seconds
    assert began <= status.started <= time.time()


def test_min_firing_holds_an_incident_for_a_receiver_without_a_status(tmp_path):
    with Site() as site, configured(tmp_path, f'[[alertmanagers]]\nurl = "{site.url}"\nmin_firing = "2s"') as server:

        def spans():
            alerts = [alert for request in site.got("/api/v2/alerts") for alert in request]
            return [datetime.fromisoformat(a["endsAt"]) - datetime.fromisoformat(a["startsAt"]) for a in alerts]

        server.client.post("web", records([*noise(300), 500, *noise(60, 1)]))
        wait_for(lambda: len(spans()) > 1)
        firing, resolved = (span.total_seconds() for span in spans())
        assert 2 <= resolved < 300 <= firing


def test_a_receiver_without_a_status_gets_a_whole_hold_after_an_outage(tmp_path):
    with Site() as site, configured(tmp_path, f'[[alertmanagers]]\nurl = "{site.url}"\nmin_firing = "3s"') as server:

        def firing():
            alerts = [alert for request in site.got("/api/v2/alerts") for alert in request]
            return [datetime.fromisoformat(alert["endsAt"]).timestamp() > time.time() for alert in alerts]

        server.client.post("web", records([*noise(300), 500, *noise(60, 1)]))
        wait_for(firing)
        site.statuses["/api/v2/alerts"] = 503
        wait_for(lambda: site.refusals)
        site.posts.clear()  # as Alertmanager forgets its alerts in a restart
        site.statuses.clear()
        wait_for(lambda: False in firing())
        assert firing() == [True, False]


ALERT = {"id": 1, "incident": "i", "state": "open", "kind": "outlier", "stream": "s", "key": None, "detector": "auto"}
ALERT |= {"seq": 1, "start_seq": 1, "end_seq": None, "time": None, "score": 6.0, "fields": [], "labels": {}}
ALERT |= {"message": "", "backfill": False}
SETTINGS = AlertmanagerSettings(url="http://127.0.0.1:1")


def test_a_hold_runs_from_the_delivery_and_is_saved():
    chosen = ReceiverFilter(SETTINGS, {}, holds=True)
    chosen.admit(ALERT, 0)
    assert [notice.held for notice in chosen.admit(ALERT | {"state": "resolved"}, 15)] == [True]
    assert chosen.end_holds(1_000, 0) == []
    chosen.mark_sent(["i"], 1_000)
    saved = chosen.changes()
    assert ReceiverFilter(SETTINGS, saved).announced() == []

    chosen = ReceiverFilter(SETTINGS, saved, holds=True)
    assert chosen.abandon(chosen.followed()) == chosen.end_holds(999, 0) == []
    assert [(notice.alert["state"], notice.held) for notice in chosen.end_holds(1_000, 0)] == [("resolved", False)]
    assert chosen.changes() == {"i": None}


def test_a_reminder_of_stored_format_1_resolves():
    reminder = json.dumps({"type": "Announced", "since": 5.0, "first": ALERT, "latest": ALERT}).encode()
    [notice] = ReceiverFilter(SETTINGS, {"i": reminder}, holds=True).admit(ALERT | {"state": "resolved"}, 15)
    assert (notice.since, notice.first, notice.held) == (5, ALERT, False)
