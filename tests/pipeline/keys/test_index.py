"""Keys that come as Arrow text are found without Python strings, with the same results."""

import numpy as np
import pyarrow as pa
import pytest

from streamdetect import InputError, Pipeline
from streamdetect.pipeline.keys.index import UNKNOWN, KeyIndex
from streamdetect.records.assembly import PackedKeys


def packed(names, kind="string"):
    return PackedKeys.of("host", pa.array(["before", *names, "after"], kind)[1:-1])


@pytest.mark.parametrize("kind", ["string", "large_string"])
def test_a_index_agrees_with_a_dict_or_says_that_it_does_not_know(kind):
    names = [f"hôte-{number}" * (1 + number % 5) for number in range(5_000)]
    asked = packed([*names, "", "hôte-", "other"], kind)
    for expected_keys in (5_000, 100):
        index = KeyIndex(expected_keys)
        index.learn(packed(names, kind), np.arange(5_000))
        found = index.find(asked)
        assert (found[-3:] == UNKNOWN).all()
        known = np.flatnonzero(found != UNKNOWN)
        assert (found[known] == known).all()
        assert index.is_full == (len(known) < 5_000) == (expected_keys == 100)


def test_arrow_and_dicts_agree_through_new_padded_retired_and_refused_keys():
    rng = np.random.default_rng(0)
    pipelines = [Pipeline({"key_field": "host"}, max_keys=1_500) for _ in range(2)]
    for turn in range(12):
        hosts = [f"h{number}" for number in rng.integers(1_100 + 40 * turn, size=10_000)]
        hosts[::500] = [" h7 ", "", "?", "h7"] * 5
        table = pa.table({"host": hosts, "value": rng.normal(size=10_000)})
        ours, reference = pipelines[0].process(table), pipelines[1].process(table.to_pylist())
        np.testing.assert_array_equal(ours.scores["auto"].score, reference.scores["auto"].score)
        assert (ours.alerts, ours.refused) == (reference.alerts, reference.refused)
        if turn == 5:
            for pipeline in pipelines:
                pipeline.retirer.retire(["h3", "h9"], pipeline.records)
    assert ours.refused
    assert np.isfinite(ours.scores["auto"].score).any()
    assert pipelines[0].status() == pipelines[1].status()


def test_a_key_that_is_too_long_is_refused_before_anything_changes():
    pipeline = Pipeline({"key_field": "host"})
    with pytest.raises(InputError, match="a key is at most"):
        pipeline.process(pa.table({"host": ["a", "b" * 5_000], "value": [1.0, 2.0]}))
    assert pipeline.status()["keys"] == 0
