"""Our side of a comparison: a `Pipeline` that is past its warm-up, and rounds of new records for it."""

from typing import Any

from benchmarks.inputs import DAY, Fleet
from benchmarks.measure import Round, throughput
from streamdetect import Pipeline

BATCH = 10_000  # what `Client.post` sends by default
# Records of each key. That fills a window of 1,000, shows the daily pattern more than twice, and passes the first
# 1,024 records, in which `auto` searches for changes more often.
WARM_UP = 4 * DAY


def warm_pipeline(fleet: Fleet, steps: int = WARM_UP, **settings: Any) -> Pipeline:
    pipeline = Pipeline({"key_field": "host", **settings})
    for left in range(steps * fleet.hosts, 0, -100_000):
        pipeline.process(fleet.table(min(left, 100_000)))
    status = pipeline.status()
    assert (status["keys"], len(status["fields"])) == (fleet.hosts, fleet.width), status
    assert status["warm_up_left"] == status["late"] == status["untimed"] == 0, status
    return pipeline


def in_tables(fleet: Fleet, size: int = BATCH, lasting: float = 0.25, **settings: Any) -> Round:
    """Rounds in which a warm pipeline takes the fleet's records as Arrow tables."""
    return throughput(lambda: fleet.table(size), warm_pipeline(fleet, **settings).process, lasting)
