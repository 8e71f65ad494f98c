"""The work of the executors, run here without a JVM."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

pytest.importorskip("pyspark", reason="needs the spark extra")

from streamdetect import InputError, Pipeline
from streamdetect.pipeline.progress import Progress
from streamdetect.settings import StreamSettings
from streamdetect.spark import reading, shuffle
from streamdetect.spark.plan import Layout, Plan, require_fit
from streamdetect.spark.shard import COUNTS, Shard
from tests.samples import records, spiked
from tests.spark.fleet import SETTINGS, by_key, fleet, shuffled, slices


def plan_for(table, settings=SETTINGS, shards=4, stream="default"):
    settings = StreamSettings.read(settings)
    return Plan.of(Layout.of_types(table.schema, settings), settings, stream, shards)


class Job:
    """Stands in for Spark's shuffle and state store."""

    def __init__(self, plan, read=reading.rows, most_keys=1000):
        self.plan, self.read, self.most_keys = plan, read, most_keys
        self.saved, self.progress, self.loads = {}, {}, []
        self.alerts, self.problems, self.counts = [], [], dict.fromkeys(COUNTS, 0)

    def load(self, key):
        self.loads.append(key)
        return self.saved.get(key)

    def save(self, key, saved):
        self.saved[key] = saved

    def feed(self, *partitions):
        shards = {}
        for partition in partitions:
            for table in shuffle.pack(self.plan, self.read, partition.to_batches(700)):
                for row in table.to_pylist():
                    shards.setdefault(row["shard"], []).append(row["block"])
        for number, encoded in shards.items():
            shard = Shard(self.plan, self.progress.get(number, Progress()), self)
            for output in shard.process(encoded[::-1], self.most_keys):
                self.alerts += [json.loads(output.alert)] if output.alert else []
                self.problems += [output.problem] if output.problem else []
                self.counts = {name: count + getattr(output, name) for name, count in self.counts.items()}
            self.progress[number] = shard.progress
        return self


@pytest.mark.parametrize(("shards", "most_keys", "micro_batches"), [(1, 1000, 1), (4, 3, 7), (64, 1, 2)])
def test_the_split_makes_no_difference(shards, most_keys, micro_batches):
    table = fleet(20, 600)
    job = Job(plan_for(table, shards=shards), most_keys=most_keys)
    for part in slices(table, micro_batches):
        job.feed(*slices(shuffled(part), 3))
    expected = by_key(Pipeline(SETTINGS).process(table).alerts)
    assert len(expected) >= 8
    assert by_key(job.alerts) == expected
    assert job.counts == dict.fromkeys(COUNTS, 0) | {"records": len(table)}


def test_a_retry_that_splits_the_input_another_way_numbers_the_records_the_same():
    table = fleet(20, 600)
    first, again = Job(plan_for(table)).feed(table), Job(plan_for(table)).feed(*slices(shuffled(table), 5))
    assert sorted(map(json.dumps, first.alerts)) == sorted(map(json.dumps, again.alerts)) != []


def test_only_the_keys_of_a_micro_batch_are_loaded():
    table = fleet(200, 2)
    job = Job(plan_for(table)).feed(table[:200])
    job.loads.clear()
    job.feed(table[200:203])
    assert sorted(job.loads) == ["host-0", "host-1", "host-2"]


def test_equal_times_keep_the_order_of_reading(monkeypatch):
    monkeypatch.setattr(shuffle, "_GATHERED_CELLS", 1)
    table = fleet(3, 600)
    table = table.set_column(0, "ts", table["ts"].take(np.arange(len(table)) // 30 * 30))
    assert by_key(Job(plan_for(table)).feed(table).alerts) == by_key(Pipeline(SETTINGS).process(table).alerts) != {}


def test_a_late_record_is_scored_when_it_arrives_and_counted():
    table = fleet(1, 600)
    job = Job(plan_for(table)).feed(table[10:]).feed(table[:10])
    assert by_key(job.alerts) == by_key(Pipeline(SETTINGS).process(pa.concat_tables([table[10:], table[:10]])).alerts)
    assert (job.counts["records"], job.counts["late"]) == (600, 10)


def test_spellings_of_one_key_meet_in_one_shard():
    table = fleet(1, 600)
    table = table.set_column(1, "host", pa.array(["a", " a ", None, "", "?"] * 120))
    assert set(Job(plan_for(table, shards=64)).feed(table).saved) == {"a", None}


def test_an_incident_that_opened_in_backfill_is_repeated_once_its_key_is_live():
    table = fleet(1, 600, datetime.now(UTC) - timedelta(minutes=600))
    table = table.set_column(3, "cpu", pa.array(np.where(np.arange(600) < 400, 50.0, 200.0)))
    job = Job(plan_for(table, SETTINGS | {"valid_range": {"cpu": [0, 100]}}))

    def invalid():
        return [(alert["state"], alert["backfill"]) for alert in job.alerts if alert["kind"] == "invalid"]

    job.feed(table[:450]).feed(table[450:500])
    assert invalid() == [("open", True)]
    job.feed(table[500:590]).feed(table[590:])
    assert invalid() == [("open", True), ("open", False)]


def test_roles_come_from_names_and_types():
    nested = pa.struct({"user": pa.float32(), "idle": pa.decimal128(5, 2)})
    columns = {"cpu": nested, "host": pa.string(), "request_id": pa.int64(), "up": pa.bool_(), "time": pa.string()}
    plan = plan_for(pa.schema(columns).empty_table(), {})
    assert plan.settings.fields == ("cpu.idle", "cpu.user", "up")
    assert (plan.settings.key_fields, plan.schema.time_field) == (("host",), ("time",))


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"ts": pa.int64(), "room": pa.string(), "cpu": pa.float64()}, {}, r"set key_field .*\(room\)"),
        ({"ts": pa.int64(), "host": pa.string()}, {}, "no numeric field"),
        ({"cpu": pa.float64()}, {"fields": ["mem"]}, "no field 'mem', only cpu"),
        ({"cpu": pa.float64()}, {"key_field": "host"}, "no field 'host'"),
        ({"cpu": pa.list_(pa.float64())}, {}, "column 'cpu' holds arrays"),
    ],
)
def test_frames_that_cannot_be_scored_are_refused(columns, settings, message):
    with pytest.raises(InputError, match=message):
        plan_for(pa.schema(columns).empty_table(), settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": SETTINGS | {"detectors": [{"type": "robust_z"}]}}, "detectors was the default and is now"),
        ({"settings": SETTINGS | {"fields": ["cpu"]}}, r'fields was \["cpu","mem"\] and is now \["cpu"\]'),
        ({"settings": {"key_field": []}}, "key_field was"),
        ({"shards": 5}, "shards was 4 and is now 5"),
        ({"stream": "web"}, "stream was"),
    ],
)
def test_what_the_models_depend_on_cannot_change(change, message):
    table = fleet(1, 2)
    saved = json.loads(json.dumps(plan_for(table).fit()))
    require_fit(saved, plan_for(table, SETTINGS | {"sensitivity": "low", "frozen": True}).fit())
    with pytest.raises(InputError, match=message):
        require_fit(saved, plan_for(table, **change).fit())


def kafka_table(values):
    count = len(values)
    return pa.table({"value": values, "topic": ["t"] * count, "partition": [0] * count, "offset": range(count)})


@pytest.mark.parametrize(
    "bad",
    [b"{oops", b"\xff\xfe\x00", b"7", b'{"ts": "soon", "cpu": 1}', b'{"host": "%b"}' % (b"x" * 3000), b"[" * 10**5],
    ids=range(6),
)
def test_a_bad_message_is_reported_and_blocks_no_other(bad):
    rows = records(spiked(), timed=True, host="a")
    values = [json.dumps(row).encode() for row in rows[:1400]] + [None, json.dumps(rows[1400:]).encode()]
    values.insert(500, bad)
    settings = StreamSettings()
    plan = Plan.of(reading.layout_of_messages(values[450:550], settings), settings, "default", 4)
    job = Job(plan, reading.messages).feed(kafka_table(values))
    assert by_key(job.alerts) == by_key(Pipeline().process(rows).alerts) != {}
    assert (job.counts["records"], job.counts["rejected"]) == (1500, 1)
    assert [problem[:28] for problem in job.problems] == ["t, partition 0, offset 500: "]


def test_files_of_any_format_are_read_and_what_is_left_out_is_reported():
    contents = {
        "1.csv": b"ts;host;cpu\n2026-01-01 10:00;a;1,5\n2026-01-01 10:01;a;2,5\n",
        "2.ndjson": b'{"ts": "2026-01-01T10:02:00Z", "cpu": "offline", "host": "a", "disk": 3}\n',
        "notes.txt": b"Exports land here\nevery hour\n",
    }
    settings = StreamSettings()
    plan = Plan.of(reading.layout_of_file(contents["1.csv"], settings), settings, "default", 4)
    job = Job(plan, reading.files).feed(pa.table({"path": list(contents), "content": list(contents.values())}))
    assert job.counts == {"records": 3, "late": 0, "invalid": 0, "unreadable": 1, "rejected": 1}
    assert job.problems == [
        "not scored, since the checkpoint began without them: disk",
        "field 'cpu': cannot read 'offline'; scored as missing",
        "notes.txt: it has none of the fields cpu",
    ]
