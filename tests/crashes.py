"""Killing a server at random moments while clients retry. The tests run a short form, the benchmarks a long one."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamdetect import Pipeline
from tests.samples import as_array, comparable, fleet
from tests.servers import Server

SETTINGS = {"key_field": "host", "detectors": [{"type": "auto"}, {"type": "mahalanobis"}]}
STREAMS = ("few-keys", "many-keys")


def survive_kills(folder, kills):
    """Check that records, scores and alerts equal an unbroken run's. Returns the records and alerts compared."""
    finished = threading.Event()
    # Checkpoints as often as they can be, and too little memory for the keys, so that kills land in those writes too.
    with Server(folder, checkpoint_interval="1ms", model_memory="3MB") as server, ThreadPoolExecutor() as pool:
        for stream in STREAMS:
            server.client.configure(stream, SETTINGS)
        loads = [pool.submit(_load, server, stream, finished) for stream in STREAMS]
        moments = random.Random(0)
        try:
            for _ in range(kills):
                time.sleep(moments.uniform(0.05, 1.5))
                server.kill()
                server.start()
        finally:
            finished.set()
        totals = [_check(server, stream, *load.result()) for stream, load in zip(STREAMS, loads, strict=True)]
    return np.sum(totals, axis=0).tolist()


def _batches(stream):
    sizes = random.Random(stream)
    for seed in range(10**6):
        yield fleet(sizes.choice((1, 5, 80, 400)), hosts=4 if stream == "few-keys" else 150, seed=seed)


def _load(server, stream, finished):
    """Post until told to stop. Returns the scores that the replies gave, and their alerts."""
    scores, alerts = [], []
    for batch in _batches(stream):
        reply = server.client.post(stream, batch, scores=True)
        scores.append(as_array(reply["scores"]["auto"]["score"]))
        alerts += reply["alerts"]
        if finished.is_set():
            return scores, alerts
    raise AssertionError


def _check(server, stream, scores, replied_alerts):
    unbroken, alerts = Pipeline(SETTINGS, stream=stream), []
    for batch, got in zip(_batches(stream), scores, strict=False):
        result = unbroken.process(batch)
        np.testing.assert_array_equal(got, result.scores["auto"].score)
        alerts += result.alerts
        query = {"from_seq": result.first_seq, "limit": len(batch)}
        stored = server.client.request("GET", f"/v1/streams/{stream}/records", params=query)["records"]
        assert [(row["host"], row["cpu"]) for row in stored] == [(row["host"], row["cpu"]) for row in batch]
    assert server.client.alerts(stream) == replied_alerts
    assert comparable(replied_alerts) == comparable(alerts)
    status, expected = server.client.status(stream), unbroken.status()
    assert [status[name] for name in ("records", "keys", "missing", "late")] == [
        expected[name] for name in ("records", "keys", "missing", "late")
    ]
    return unbroken.records, len(alerts)
