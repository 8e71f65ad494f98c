"""The default detector through `Pipeline`, against Random Cut Forest; and buckets against single records."""

import numpy as np
import pyarrow as pa
import rcf3

from benchmarks.inputs import metrics
from benchmarks.measure import compare, heading, seconds
from streamdetect import Pipeline
from streamdetect.synthetic import generate

_NETDATA_KILOBYTES = 18


def main() -> None:
    heading("`auto` through `Pipeline`")
    for width in (1, 7):
        values = metrics(2_000_000 // width, width)
        ours = len(values) / seconds(lambda values=values: Pipeline().process(values))
        compare(
            f"{width} field(s); rcf3's forest of 30 trees", ours, _forest(values[:20_000]), "records/s", at_least=10
        )
    size = Pipeline().keys.key_bytes(1) / 1e3
    compare("State of a one-field key; Netdata's published figure", size, _NETDATA_KILOBYTES, "KB", at_most=0.5)
    events = pa.table(generate("requests", 2_000_000).columns)
    bucketed, single = (
        len(events) / seconds(lambda more=more: Pipeline({"key_field": "host", **more}).process(events))
        for more in ({"interval": "1m"}, {})
    )
    compare("Request events of 40 hosts in buckets; each scored", bucketed, single, "records/s", at_least=1)


def _forest(values: np.ndarray) -> float:
    points = values.tolist()

    def score_then_learn() -> None:
        forest = rcf3.Forest(values.shape[1], num_trees=30, seed=0)
        for point in points:
            if forest.is_ready():
                forest.score(point)
            forest.update(point)

    return len(points) / seconds(score_then_learn)


if __name__ == "__main__":
    main()
