"""The limits on series and metadata, and saving a table in parts."""

import tracemalloc
from contextlib import closing, suppress

import pytest

from streamdetect.errors import InputError
from streamdetect.integrations.prometheus import metric_types, remote_write, series
from streamdetect.integrations.prometheus.metric_types import MetricTypes
from streamdetect.integrations.prometheus.series import SeriesTable
from streamdetect.service.sources.series_store import SeriesStore
from streamdetect.store import catalogue, journal
from streamdetect.store.database import Database
from tests.integrations.prometheus.test_series import NOW, convert, records
from tests.integrations.prompb import COUNTER, GAUGE, body, sample


def levels(numbers, time=1):
    return [sample("level", time, time, n=str(number)) for number in numbers]


def metadata(type, *names):
    return [{"type": type, "metric_family_name": name} for name in names]


@pytest.fixture
def table():
    return SeriesTable(MetricTypes())


def test_a_request_of_too_many_series_is_refused_whole(table, monkeypatch):
    monkeypatch.setattr(series, "MAX_REQUEST_SERIES", 3)
    with pytest.raises(InputError, match="at most 3 series") as refusal:
        convert(table, levels(range(4)))
    assert (refusal.value.status, len(table)) == (413, 0)
    assert convert(table, levels(range(3)) + levels(range(3), 2)).counts["stored"] == 6


def test_a_full_table_refuses_only_new_series_until_others_are_gone(table, monkeypatch):
    monkeypatch.setattr(series, "MAX_SERIES", 3)
    table.convert(remote_write.read(body(levels(range(10, 13)))), NOW)  # a request that fails takes no room
    convert(table, levels(range(3)))
    conversion = convert(table, levels([0, 3], 2), now=NOW + 4 * 3_600)
    assert records(conversion) == [('level{n="0"}', 2, 2)]
    assert conversion.fault == 'level{n="3"} is new, and a stream holds at most 3 series'
    table.prune()
    assert records(convert(table, levels([0], 2) + levels([3], 1))) == [('level{n="3"}', 1, 1)]


def test_series_without_a_state_are_bounded_too(table, monkeypatch):
    monkeypatch.setattr(series, "MAX_SERIES", 3)
    for number in range(20):
        stored = convert(table, [sample("h_bucket", 1, 1, le=str(number)), *levels([0])]).counts["stored"]
        assert (stored, len(table) <= 5) == (number == 0, True)


def test_pruning_and_saving_copy_no_more_than_a_slice(table):
    convert(table, levels(range(80_000)))
    tracemalloc.start()
    try:
        table.prune()
        assert sum(map(len, table.save())) == 80_000
        assert tracemalloc.get_traced_memory()[1] < table.state_bytes / 2
    finally:
        tracemalloc.stop()


def test_metadata_is_bounded(monkeypatch):
    monkeypatch.setattr(metric_types, "MAX_NAMES", 2)
    types = MetricTypes()
    assert types.learn(["a_sum", "b_sum", "c_sum"], ["x" * 300, "d", "e", "f"]) == ["a_sum", "b_sum", "d", "e"]
    assert types.learn(["g_sum"], ["h"]) == []


def test_new_metadata_names_only_its_own_series_again(table, monkeypatch):
    samples = [sample(name, 1, 1) for name in ("a_total", "b_sum", "c_count", "c_count_total", "d_total", "level")]
    convert(table, samples)
    asked, of = [], table.types.of
    monkeypatch.setattr(table.types, "of", lambda labels: asked.append(labels["__name__"]) or of(labels))
    convert(table, samples, metadata(COUNTER, "a_total", "b", "c_count"))
    assert sorted(asked) == ["a_total", "b_sum", "c_count", "c_count_total"]


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.commit(lambda transaction: transaction.run("INSERT INTO streams VALUES ('s', 1, '', '', '', 0)"))
        yield database


def opened(database):
    store = SeriesStore(database, "s", 1)
    return store, store.load()


def write(database, store, table, samples, metadata=()):
    database.commit(*store.additions(convert(table, samples, metadata).taken.tobytes(), table.types))
    table.types.mark_saved()


def test_only_new_metadata_is_written(database):
    store, table = opened(database)
    write(database, store, table, [], metadata(COUNTER, "a"))
    write(database, store, table, [], metadata(COUNTER, "a", "b") + metadata(GAUGE, "c_sum"))
    assert database.read("SELECT note FROM notes ORDER BY topic") == [(b'[[],["a"]]',), (b'[["c_sum"],["b"]]',)]
    types = opened(database)[1].types
    assert (types.gauges, types.counters, any(types.unsaved)) == ({"c_sum"}, {"a", "b"}, False)


@pytest.mark.parametrize("commits", range(9))
def test_a_save_may_stop_after_any_commit(database, monkeypatch, commits):
    monkeypatch.setattr(journal, "_RUN_BYTES", 1)
    store, table = opened(database)
    for time in range(1, 5):
        write(database, store, table, levels(range(9_000), time))
        if time == 1:
            store.save(table)

    def commit(*writes, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        Database.commit(database, *writes, **options)

    left = iter(range(commits))
    monkeypatch.setattr(database, "commit", commit)
    with suppress(KeyboardInterrupt):
        store.save(table)
    for loaded, saved in zip(opened(database)[1].save(), table.save(), strict=True):
        assert (loaded == saved).all()
    assert (len(database.read("SELECT topic FROM notes")) == 2) == (commits >= 7)


def test_a_save_leaves_nothing_of_a_stream_that_was_deleted_meanwhile(database):
    store, table = opened(database)
    convert(table, levels([1]))
    database.commit(catalogue.undefine("s"))
    store.save(table)
    assert database.read("SELECT topic FROM notes") == []
