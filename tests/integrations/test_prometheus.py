import random
import time

import numpy as np

from tests.integrations import prompb
from tests.integrations.stack import Site, alertmanager, configured, get_json, prometheus
from tests.servers import wait_for


def stored(server, stream, series):
    reply = server.http.get(f"/v1/streams/{stream}/records", params={"limit": 100_000})
    return [record for record in reply.json().get("records", []) if record["series"] == series]


def test_a_fault_in_an_exporter_fires_and_resolves_in_alertmanager_through_a_crash(tmp_path):
    rng, fault = random.Random(0), [0]
    series = 'queue_depth{{instance="{}",job="shop"}}'

    with Site(lambda: f"queue_depth {rng.gauss(50, 1) + fault[0]}\n") as exporter, Site() as pager:
        manager, manager_url = alertmanager(tmp_path, f"{pager.url}/page")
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
