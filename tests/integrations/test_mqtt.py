import json
import socket
from contextlib import suppress

from paho.mqtt import publish

from tests.integrations.stack import Program, Site, configured, find_program, noise
from tests.servers import free_port, wait_for


def mosquitto(folder, port):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n")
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

            def state():
                return server.http.get("/v1/integrations").json()["mqtt"]

            def stored():
                return server.http.get("/v1/streams/heat/records", params={"limit": 9_999}).json().get("records", [])

            wait_for(lambda: state()["healthy"])
            send(*map(repr, values[:2_000]))
            server.kill()
            send(*map(repr, values[2_000:2_400]), "not a number", *(json.dumps({"value": v}) for v in values[2_400:]))
            server.start()
            wait_for(lambda: len(stored()) >= len(values))
            assert [(record["key"], record["value"]) for record in stored()] == [("oven", value) for value in values]
            assert state()["messages"]["refused"] == 1
            alert = wait_for(lambda: site.got("/hook"))[0]
            assert (alert["key"], alert["fields"][0]["value"]) == ("oven", 500)

            broker.__exit__()
            wait_for(lambda: not state()["healthy"])
            broker.__enter__()
            wait_for(lambda: state()["healthy"])
            send("7", topic="plant/kiln/heat")
            wait_for(lambda: stored()[-1]["key"] == "kiln")
