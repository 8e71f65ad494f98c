"""The peer that most rows are measured against."""

from collections.abc import Callable

from river import anomaly, preprocessing


def half_space_trees() -> Callable[[dict[str, float]], float]:
    """river's MinMaxScaler and HalfSpaceTrees on their defaults, called directly, since a pipeline is slower."""
    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)

    def score_then_learn(record: dict[str, float]) -> float:
        scaler.learn_one(record)
        scaled = scaler.transform_one(record)
        score = trees.score_one(scaled)
        trees.learn_one(scaled)
        return score

    return score_then_learn
