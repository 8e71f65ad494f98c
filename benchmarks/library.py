"""`Pipeline` on its defaults, by batch size, width and number of keys."""

import numpy as np
import pyarrow as pa

from benchmarks.inputs import as_dicts, metrics
from benchmarks.measure import compare, heading, seconds
from benchmarks.peers import half_space_trees
from streamdetect import Pipeline

_KEYS = 100_000


def main() -> None:
    heading("`Pipeline` on its defaults, with 2% of values missing, against HalfSpaceTrees")
    for width in (1, 7, 100):
        values = metrics(2_000_000 // (width + 3), width, missing=0.02)
        records = [record for record in as_dicts(values[:5_000]) if record]
        peer = _peer_rate(records)
        compare(f"{width} field(s), one dict a call", _rate(records, 1), peer, "records/s", at_least=1)
        for size in (100, 10_000):
            batches = [values[begin : begin + size] for begin in range(0, len(values) - size + 1, size)]
            compare(f"{width} field(s), arrays of {size:,}", _rate(batches, size), peer, "records/s")

    heading(f"{_KEYS:,} one-field keys interleaved at random, against one key")
    for size, target in ((100_000, 0.25), (10_000, 0.25), (100, None)):
        many, one = (_keyed_rate(keys, size) for keys in (_KEYS, 1))
        compare(f"Arrow tables of {size:,}", many, one, "records/s", at_least=target)


def _peer_rate(records: list[dict[str, float]]) -> float:
    score_then_learn = half_space_trees()
    return len(records) / seconds(lambda: list(map(score_then_learn, records)))


def _rate(batches: list, size: int, pipeline: Pipeline | None = None) -> float:
    process = (pipeline or Pipeline()).process

    def run() -> None:
        for batch in batches:
            process(batch)

    return len(batches) * size / seconds(run)


def keyed_table(keys: int, count: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    names = pa.array([f"host-{number}" for number in range(keys)])
    return pa.table({"host": names.take(rng.integers(keys, size=count)), "value": rng.normal(50, 1, count)})


def _keyed_rate(keys: int, size: int) -> float:
    pipeline = Pipeline({"key_field": "host"})
    for seed in range(8):  # past warm-up, so that every record is scored
        pipeline.process(keyed_table(keys, 1_000_000, seed))
    table = keyed_table(keys, min(1_000_000, 2_000 * size), 99)
    return _rate([table.slice(begin, size) for begin in range(0, len(table), size)], size, pipeline)


if __name__ == "__main__":
    main()
