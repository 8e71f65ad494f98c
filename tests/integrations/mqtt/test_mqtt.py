import json
import socket
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import publish
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from streamdetect.integrations.mqtt.topic_filters import Filter, covers, disjoint
from tests.integrations.stack import Program, Site, configured, find_program, noise
from tests.servers import free_port, wait_for


def mosquitto(folder, port, *more_options):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    # With duplicates allowed, as they are by default from 2.1 on, each matching subscription brings its own copy.
    options = ["allow_anonymous true", "max_queued_messages 0", "allow_duplicate_messages true", *more_options]
    (folder / "mosquitto.conf").write_text("\n".join([f"listener {port} 127.0.0.1", *options, ""]))
    return Program(folder, [find_program("mosquitto"), "-c", folder / "mosquitto.conf"], listens)


def test_a_sensors_spike_reaches_a_webhook_and_a_crash_loses_and_repeats_nothing(tmp_path):
    port, values = free_port(), noise(3_000)
    values[2_500] = 500.0

    def send(*payloads, topic="plant/oven/heat"):
        publish.multiple([(topic, payload, 1, False) for payload in payloads], "127.0.0.1", port)

    with mosquitto(tmp_path, port) as broker, Site() as site:
        toml = f"""
        [[webhooks]]
        url = "{site.url}/hook"
        kinds = ["outlier"]
        [mqtt]
        url = "mqtt://127.0.0.1:{port}"
        subscriptions = [{{topic = "plant/+/heat", stream = "heat"}}]
        """
        with configured(tmp_path, toml) as server:

            def stored():
                return server.http.get("/v1/streams/heat/records", params={"limit": 9_999}).json().get("records", [])

            wait_for(lambda: state(server)["healthy"])
            send(*map(repr, values[:2_000]))
            server.kill()
            send(*map(repr, values[2_000:2_400]), "not a number", *(json.dumps({"value": v}) for v in values[2_400:]))
            server.start()
            wait_for(lambda: len(stored()) >= len(values))
            assert [(record["key"], record["value"]) for record in stored()] == [("oven", value) for value in values]
            assert state(server)["messages"]["refused"] == 1
            alert = wait_for(lambda: site.got("/hook"))[0]
            assert (alert["key"], alert["fields"][0]["value"]) == ("oven", 500)

            broker.__exit__()
            wait_for(lambda: not state(server)["healthy"])
            broker.__enter__()
            wait_for(lambda: state(server)["healthy"])
            send("7", topic="plant/kiln/heat")
            wait_for(lambda: stored()[-1]["key"] == "kiln")


class Plant:
    """A broker, and a server that subscribes to it."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()

    def server(self, *filters):
        subscriptions = ", ".join(f'{{topic = "{each}", stream = "plant", key = "k"}}' for each in (*filters, "end"))
        toml = f'[mqtt]\nurl = "mqtt://127.0.0.1:{self.port}"\nclient_id = "ours"\nsubscriptions = [{subscriptions}]'
        return configured(self.folder, toml)

    def send(self, *messages):
        publish.multiple([(topic, str(value), 1, False) for topic, value in messages], "127.0.0.1", self.port)

    def values(self, server):
        reply = server.http.get("/v1/streams/plant/records", params={"limit": 9_999})
        return [record["value"] for record in reply.json().get("records", [])]

    def exchange(self, server, *messages):
        """The values that are stored since the last exchange, once these messages have all been dealt with."""
        wait_for(lambda: state(server)["healthy"])
        ends = self.values(server).count(-1)
        self.send(*messages, ("end", -1))
        wait_for(lambda: self.values(server).count(-1) > ends)
        *found, _ = self.values(server)
        return found[len(found) - found[::-1].index(-1) :] if ends else found

    def leave_session(self, *filters):
        """Subscribe under the server's client id, as a release that kept no note of its subscriptions did."""
        client, granted = Client(CallbackAPIVersion.VERSION2, "ours", clean_session=False), []
        client.on_subscribe = lambda *_: granted.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe([(each, 1) for each in filters])
        wait_for(lambda: client.loop(0.05) or granted)
        client.disconnect()


def state(server):
    return server.http.get("/v1/integrations").json()["mqtt"]


@pytest.fixture
def plant(tmp_path):
    plant = Plant(tmp_path)
    with mosquitto(tmp_path, plant.port):
        yield plant


def test_overlapping_subscriptions_store_each_message_once_and_so_do_changed_ones(plant):
    with plant.server("a/+/c", "a/b/#", "m/1", "m/#", "m/#") as server:
        twins = [("a/b/c", 1), ("a/b/c", 1)]
        others = [("a/x/c", 2), ("a/b/x", 3), ("a/x/x", 4), ("a/b", 5), ("m/1", 6)]
        assert plant.exchange(server, *twins, *others) == [1, 1, 2, 3, 5, 6]
        assert (state(server)["messages"]["unmatched"], state(server)["messages"]["refused"]) == (1, 0)
        server.stop()

    plant.send(("a/b/c", 7))
    with plant.server("a/#", "m/2") as server:
        assert plant.exchange(server, ("a/b/c", 8), ("m/1", 9), ("m/2", 10)) == [7, 8, 10]
        assert state(server)["messages"]["unmatched"] == 0


def test_unknown_subscriptions_in_an_older_session_are_removed_and_its_queue_is_kept(plant):
    plant.leave_session("a/+/c", "a/b/#", "+/+/c", "m/1")
    plant.send(("a/b/x", 1))
    with plant.server("a/+/c", "a/b/#", "m/#") as server:
        assert plant.exchange(server, ("a/b/c", 2), ("a/x/c", 3)) == [1, 2, 3]
        # A narrower one cannot be guessed, and shows only by the first message that it doubles.
        assert plant.exchange(server, ("m/1", 4)) == [4, 4]
        plant.exchange(server)
        assert plant.exchange(server, ("m/1", 5), ("m/1", 5)) == [5, 5]


def test_in_an_older_session_only_a_message_that_our_filters_do_not_explain_removes_filters(tmp_path):
    def removed():
        return (tmp_path / "mosquitto.log").read_text().count("Received UNSUBSCRIBE")

    plant = Plant(tmp_path)
    with mosquitto(tmp_path, plant.port, "log_type all"):
        plant.leave_session("m/1")
        with plant.server("a/+/c", "a/b/#") as server:
            plant.exchange(server)
            at_start = removed()
            plant.exchange(server, *((f"a/x/{number}", 1) for number in range(50)))
            plant.exchange(server, ("a/b/c", 2))
            assert (state(server)["messages"]["unmatched"], removed()) == (50, at_start)
            for value in range(3):
                plant.exchange(server, ("m/1", value))
            assert 50 < state(server)["messages"]["unmatched"] < 53


def refusing(plant, topic):
    """A broker that grants every filter but one."""
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None) or pytest.skip("needs its plugin")
    rules = {
        "defaultACLAccess": dict.fromkeys(
            ("publishClientSend", "publishClientReceive", "subscribe", "unsubscribe"), True
        ),
        "roles": [{"rolename": "some", "acls": [{"acltype": "subscribeLiteral", "topic": topic, "allow": False}]}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "some"}]}],
        "anonymousGroup": "all",
    }
    (rules_file := plant.folder / "rules.json").write_text(json.dumps(rules))
    # Started by root, it would otherwise become a user that cannot read the rules.
    return mosquitto(plant.folder, plant.port, f"plugin {plugin}", f"plugin_opt_config_file {rules_file}", "user root")


def test_if_the_broker_refuses_the_wider_filter_the_given_ones_serve(tmp_path):
    plant = Plant(tmp_path)
    with refusing(plant, "a/+/#"), plant.server("a/+/c", "a/b/#") as server:
        assert plant.exchange(server, ("a/x/c", 1), ("a/b/x", 2)) == [1, 2]
        assert [entry["topics"] for entry in server.log() if entry["level"] == "warning" and "topics" in entry] == [
            ["a/+/c", "a/b/#"]
        ]


def test_a_given_filter_that_is_refused_does_not_take_the_narrower_ones_along(tmp_path):
    plant = Plant(tmp_path)
    with refusing(plant, "a/#"), plant.server("a/b", "a/#") as server:
        wait_for(lambda: state(server)["error"] == "the broker refused the subscription to a/#")
        plant.send(("a/b", 1), ("end", -1))
        wait_for(lambda: -1 in plant.values(server))
        assert plant.values(server) == [1, -1]


TOPICS = [
    "/".join((first, *rest)) for first in ("a", "b", "x", "$S") for n in range(4) for rest in product("abx", repeat=n)
]
FILTERS = [
    "/".join(levels + ending)
    for length in range(4)
    for levels in product(("a", "b", "+", "$S"), repeat=length)
    for ending in ((), ("#",))
    if levels + ending and "$S" not in levels[1:]
]
MATCHED = {each: {topic for topic in TOPICS if topic_matches_sub(each, topic)} for each in FILTERS}


def test_filters_overlap_and_cover_as_the_client_library_matches_them():
    for one, other in combinations(FILTERS, 2):
        assert Filter.read(one).overlaps(Filter.read(other)) == bool(MATCHED[one] & MATCHED[other]), (one, other)
    assert {str(each) for each in covers(Filter.read("a/b"))} == {each for each in FILTERS if "a/b" in MATCHED[each]}


@given(st.lists(st.sampled_from(FILTERS), min_size=1, max_size=5))
def test_disjoint_filters_bring_each_wanted_topic_once(filters):
    found = [str(each) for each in disjoint(map(Filter.read, filters))]
    for topic in TOPICS:
        copies = sum(topic_matches_sub(each, topic) for each in found)
        assert any(topic in MATCHED[each] for each in filters) <= copies <= 1


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("a/+/c a/b/#", "a/+/#"),
        ("a/b a/+ a/b/c", "a/+ a/b/c"),
        ("$share/g/a/+ $share/g/a/b $share/h/a/b", "$share/g/a/+ $share/h/a/b"),
    ],
)
def test_filters_are_widened_no_more_than_needed(filters, expected):
    assert " ".join(map(str, disjoint(map(Filter.read, filters.split())))) == expected
