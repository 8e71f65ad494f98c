import random
import struct
import time

import numpy as np
import pytest

from streamdetect.integrations.prometheus import remote_write
from tests.integrations import prompb
from tests.integrations.stack import Site, alertmanager, configured, get_json, prometheus
from tests.samples import opened
from tests.servers import Server, query, wait_for

BEGAN = int(time.time()) - 3_000


def stored(server, stream, series):
    reply = server.http.get(f"/v1/streams/{stream}/records", params={"limit": 100_000})
    return [record for record in reply.json().get("records", []) if record["series"] == series]


def test_a_fault_in_an_exporter_fires_and_resolves_in_alertmanager_through_a_crash(tmp_path):
    rng, fault = random.Random(0), [0]
    series = 'queue_depth{{instance="{}",job="shop"}}'

    with Site(lambda: f"queue_depth {rng.gauss(50, 1) + fault[0]}\n") as exporter, Site() as pager:
        manager, manager_url = alertmanager(tmp_path, f"{pager.url}/page", group_wait="1s", group_interval="2s")
        with manager, configured(tmp_path, f'[[alertmanagers]]\nurl = "{manager_url}"\nresend = "1s"') as server:
            # Frozen, so that the fault lasts until it is lifted.
            server.client.configure("prometheus", {"freeze_after": 120, "silence_after": "never"})
            queue = {"batch_send_deadline": "100ms", "min_backoff": "100ms", "max_backoff": "500ms"}
            target = {"url": f"{server.url}/v1/streams/prometheus/write", "queue_config": queue}
            scraper, scraper_url = prometheus(tmp_path, exporter.address, target)
            key = series.format(exporter.address)

            def pages(status):
                sent = [alert for page in pager.got("/page") for alert in page["alerts"]]
                return [each for each in sent if each["status"] == status and each["labels"]["key"] == key]

            with scraper:
                wait_for(lambda: len(stored(server, "prometheus", key)) > 130, 120)
                fault[0] = 60
                [firing, *_] = wait_for(lambda: pages("firing"))
                assert firing["labels"] | {"metric": "queue_depth", "job": "shop"} == firing["labels"]
                assert firing["generatorURL"] == f"{server.url}/#incident={firing['labels']['incident']}"

                server.kill()
                server.start()
                assert not pages("resolved")
                fault[0] = 0
                assert wait_for(lambda: pages("resolved"))[0]["labels"] == firing["labels"]

                scraped = get_json(f"{scraper_url}/api/v1/query?query=queue_depth[1h]")["data"]["result"][0]["values"]
                wait_for(lambda: len(stored(server, "prometheus", key)) >= len(scraped))
                values = [record["value"] for record in stored(server, "prometheus", key)]
                assert values[: len(scraped)] == [float(value) for _, value in scraped]


def test_a_retried_batch_is_stored_once_and_status_codes_say_what_to_retry(server, stream):
    def write(body, **headers):
        return server.http.post(f"/v1/streams/{stream}/write", content=body, headers=prompb.HEADERS | headers)

    now = int(time.time())
    body = prompb.body([prompb.sample("sales_total", now - 100 + 10 * step, 30 * step) for step in range(5)])
    assert [write(body).status_code for _ in range(2)] == [204, 204]
    np.testing.assert_allclose([record["value"] for record in stored(server, stream, "rate(sales_total)")], [3] * 4)
    assert server.client.status(stream)["skipped"]["repeated"] == 5
    assert write(b"not snappy at all").status_code == 400
    assert (
        write(body, **{"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}).status_code
        == 415
    )


def write(server, stream, samples):
    reply = server.http.post(f"/v1/streams/{stream}/write", content=prompb.body(samples), headers=prompb.HEADERS)
    assert reply.status_code == 204, reply.text


def scrapes(metric, values, first=0):
    """Samples ten seconds apart, from the `first` of those that began 50 minutes ago."""
    return [prompb.sample(metric, BEGAN + 10 * step, value) for step, value in enumerate(values, first)]


@pytest.mark.parametrize("wobble", [0, 2])
def test_a_gauge_that_is_named_like_a_counter_raises_its_fall(server, stream, wobble):
    rng = random.Random(1)
    values = [100 + rng.randint(-wobble, wobble) for _ in range(200)] + [3] * 10
    for sample in scrapes("processes_total", values):
        write(server, stream, [sample])
    assert [record["value"] for record in stored(server, stream, "processes_total")] == values
    [alert] = opened(server.client.alerts(stream=stream))
    assert (alert["key"], alert["fields"][0]["value"]) == ("processes_total", 3)


def test_late_samples_are_stored_once(server, stream):
    batches = [scrapes("level", [step], step) + scrapes("hits_total", [30 * step], step) for step in range(100)]
    held_up = [batches.pop(step) for step in (12, 11, 10)]
    for batch in [*batches, *held_up, *held_up, batches[50]]:
        write(server, stream, batch)
    assert sorted(record["value"] for record in stored(server, stream, "level")) == list(range(100))
    assert [record["value"] for record in stored(server, stream, "rate(hits_total)")] == [3] * 99
    assert server.client.status(stream)["skipped"] == {"no_value": 1, "repeated": 8}


def test_a_changed_type_leaves_no_silence_behind_even_through_a_crash(tmp_path):
    def both(step):
        return scrapes("net_bytes", [30 * step], step) + scrapes("links_total", [step], step)

    with Server(tmp_path) as server:
        server.client.configure("net", {"silence_after": "3s"})
        write(server, "net", both(0) + both(1))
        server.stop()
        server.start()
        types = {"net_*": "counter", "links_total": "gauge"}
        server.client.configure("net", {"silence_after": "3s", "metric_types": types})
        write(server, "net", both(2))
        server.kill()
        server.start()
        write(server, "net", both(3))
        assert [record["value"] for record in stored(server, "net", "rate(net_bytes)")] == [3, 3]
        assert [record["value"] for record in stored(server, "net", "links_total")] == [2, 3]

        def silent():
            return {alert["key"] for alert in opened(server.client.alerts(), "silence")}

        # The old keys have been quiet for longer, so they would be silent first.
        wait_for(lambda: silent() >= {"rate(net_bytes)", "links_total"})
        assert silent() == {"rate(net_bytes)", "links_total"}


def test_series_of_stored_format_1_carry_on_and_are_saved_anew(tmp_path):
    def old(metric, step, total, total_step, kind):
        [sample] = remote_write.read(prompb.body(scrapes(metric, [0]))).samples
        times = [1000 * (BEGAN + 10 * each) for each in (step, total_step)]
        return struct.pack("<QqdqIB??x", sample.fingerprint, times[0], total, times[1], BEGAN, kind, True, False)

    notes = {
        "series 0000000000000000": old("hits_total", 1, 30, 1, 2) + old("thread_count", 5, np.nan, 0, 1),
        "series 0000000000000001": old("hits_total", 5, 120, 4, 2),
        "gauges": b'["thread_count"]',
    }
    with Server(tmp_path) as server:
        server.client.configure("old", {})
        server.stop()
        for topic, note in notes.items():
            query(server, "INSERT INTO notes VALUES ('old', ?, ?)", topic, note)
        server.start()
        samples = scrapes("hits_total", range(0, 240, 30)) + scrapes("thread_count", range(8))
        write(server, "old", samples)
        server.kill()
        server.start()
        write(server, "old", samples + scrapes("hits_total", [240], 8))

        write(server, "old", scrapes("filler", range(9_000), -9_000))  # so that the next request saves the states
        write(server, "old", scrapes("hits_total", [270], 9))
        assert query(server, "SELECT sum(length(note)) FROM notes WHERE topic GLOB 's[ae]* 0*'")[0][0] < 100
        server.kill()
        server.start()
        write(server, "old", samples + scrapes("hits_total", [270, 300], 9))
        assert [record["value"] for record in stored(server, "old", "rate(hits_total)")] == [3] * 5
        assert [record["value"] for record in stored(server, "old", "thread_count")] == [6, 7]
