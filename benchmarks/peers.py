"""The peers, each defined once. Every key gets its own model, which scores a record and then learns it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from river import anomaly, neighbors, preprocessing

from benchmarks.inputs import Fleet, as_dicts, numbers
from benchmarks.measure import Round, throughput

TREES = "river's HalfSpaceTrees"
# HalfSpaceTrees builds its trees at its first record, scores nothing in its first window, and visits every node at the
# end of each. So a fair round comes after the first window, and is a whole window of each key long.
WINDOW = 250
WARM_UP = 300  # records of each key: more than that window, and than the forest's sample

Model = Callable[[Any], object]
Keyed = list[tuple[str, Any]]


def half_space_trees() -> Callable[[dict[str, float]], float]:
    """river's MinMaxScaler and HalfSpaceTrees on their defaults, called directly, since a pipeline scales twice."""
    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(window_size=WINDOW, seed=0)

    def score_then_learn(record: dict[str, float]) -> float:
        if not record:
            return 0.0
        scaler.learn_one(record)
        scaled = scaler.transform_one(record)
        score = trees.score_one(scaled)
        trees.learn_one(scaled)
        return score

    return score_then_learn


def trees_rounds(width: int) -> Round:
    return _rounds(Fleet(width), half_space_trees, _sparse_dicts)


def forest_rounds(width: int) -> Round:
    import rcf3

    def model() -> Model:
        forest = rcf3.Forest(width, num_trees=30, seed=0)

        def score_then_learn(point: list[float]) -> None:
            if forest.is_ready():
                forest.score(point)
            forest.update(point)

        return score_then_learn

    return _rounds(Fleet(width, missing=0), model, lambda table: numbers(table).tolist(), steps=100)


def changefinder_rounds() -> Round:
    from changefinder import ChangeFinder

    def model() -> Model:
        return ChangeFinder(r=0.005, order=2, smooth=5).update

    return _rounds(Fleet(1, missing=0), model, lambda table: table["f0"].to_pylist(), steps=100)


def lof_rounds(width: int, window: int) -> Round:
    """It scores so slowly that its windows are filled by learning alone, and that a round is a few records."""
    fleet = Fleet(width, missing=0)
    models = defaultdict(lambda: anomaly.LocalOutlierFactor(20, neighbors.LazySearch(window_size=window)))
    for host, record in _keyed(fleet.table(window * fleet.hosts), _sparse_dicts):
        models[host].learn_one(record)

    def work(records: Keyed) -> None:
        for host, record in records:
            models[host].score_one(record)
            models[host].learn_one(record)

    return throughput(lambda: _keyed(fleet.table(10), _sparse_dicts), work)


def _rounds(fleet: Fleet, model: Callable[[], Model], form: Callable[[pa.Table], list], steps: int = WINDOW) -> Round:
    """Rounds of `steps` records of each key on warm models. The records are put in the peer's `form` beforehand."""
    models = defaultdict(model)

    def work(records: Keyed) -> None:
        for host, record in records:
            models[host](record)

    work(_keyed(fleet.table(WARM_UP * fleet.hosts), form))
    return throughput(lambda: _keyed(fleet.table(steps * fleet.hosts), form), work)


def _keyed(table: pa.Table, form: Callable[[pa.Table], list]) -> Keyed:
    return list(zip(table["host"].to_pylist(), form(table), strict=True))


def _sparse_dicts(table: pa.Table) -> list[dict[str, float]]:
    return as_dicts(numbers(table))
