"""On two real executor processes."""

import json
import os
import signal
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

pytest.importorskip("pyspark", reason="needs the spark extra")

from pyspark.errors import StreamingQueryException

from streamdetect import InputError, Pipeline
from streamdetect.settings import StreamSettings
from streamdetect.spark import detect, detect_messages, job, sink, to_service
from tests.samples import records, spiked
from tests.servers import Server, run_cli, wait_for
from tests.spark.cluster import executors
from tests.spark.fleet import SETTINGS, by_key, fleet, shuffled, slices

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.timeout(1200),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas:FutureWarning"),
    # pyspark leaves the sockets of `collect` to the garbage collector.
    pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning"),
]

COLUMNS = "ts timestamp, host string, mem double, cpu double"
KAFKA = "key binary, value binary, topic string, partition int, offset long, timestamp timestamp, timestampType int"


def scanned(table, folder):
    pyarrow.parquet.write_table(table, folder / "all.parquet")
    scan = run_cli("scan", folder / "all.parquet", "--json")
    assert scan.returncode == 0, scan.stderr
    return [json.loads(line) for line in scan.stdout.splitlines()]


def arrive(folder, number, table, write=pyarrow.parquet.write_table, suffix="parquet"):
    folder.mkdir(exist_ok=True)
    write(table, path := folder / f"{number}.{suffix}")
    os.utime(path, (1.7e9 + number, 1.7e9 + number))  # Spark takes the oldest first


def is_scoring(spark):
    """Whether tasks of the stage after the shuffle are running."""
    tracker = spark.sparkContext.statusTracker()
    stages = [max(info.stageIds) for job in tracker.getActiveJobsIds() if (info := tracker.getJobInfo(job))]
    return any(info.numActiveTasks == 2 for stage in stages if (info := tracker.getStageInfo(stage)))


def test_a_thousand_keys_match_scan_through_a_killed_executor_and_a_restart(spark, tmp_path):
    table, folder, batches = fleet(1000, 400), tmp_path / "in", []
    parts = [table[:220_000], *slices(table[220_000:], 3)]
    expected = scanned(table, tmp_path)
    assert len(by_key(expected)) > 300

    def start(settings=SETTINGS):
        frame = spark.readStream.schema(COLUMNS).option("maxFilesPerTrigger", 1).parquet(str(folder))
        writer = detect(frame, settings, shards=8).writeStream.foreachBatch(deliver).trigger(availableNow=True)
        return writer.start(checkpointLocation=str(tmp_path / "checkpoint"))

    def deliver(alerts, batch_id):
        batches.append(batch_id)
        to_service(server.url)(alerts, batch_id)
        if batches == [0, 1, 2]:
            raise RuntimeError("the driver fails between delivery and commit")

    with Server(tmp_path) as server:
        for number, part in enumerate(parts):
            arrive(folder, number, shuffled(part))
        query = start()
        wait_for(lambda: not query.isActive or (batches[1:] and is_scoring(spark)), 600)
        assert query.isActive, query.exception()
        victim, survivor = executors()
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(StreamingQueryException, match="between delivery and commit"):
            query.awaitTermination()
        assert victim not in executors()
        assert survivor in executors()

        with pytest.raises(StreamingQueryException, match="checkpoint does not fit: fields was"):
            start(SETTINGS | {"fields": ["cpu"]}).awaitTermination()
        query = start()
        query.awaitTermination()

        assert batches == [0, 1, 2, 2, 2, 3]
        assert by_key(server.client.alerts()) == by_key(expected)
        counts = query.lastProgress.observedMetrics["streamdetect.default"]
        assert (counts.records, counts.late) == (len(parts[3]), 0)


def test_a_batch_frame_in_the_order_of_an_offset(spark):
    table = fleet(10, 500).drop_columns("ts")
    frame = spark.createDataFrame(shuffled(table.append_column("position", pa.array(range(len(table))))))
    with pytest.raises(InputError, match="set time_field, or give order_by"):
        detect(frame, SETTINGS)
    with pytest.raises(InputError, match="whole numbers or timestamps"):
        detect(frame, SETTINGS, order_by="cpu")
    alerts = detect(frame.repartition(3), SETTINGS, order_by="position", shards=4)
    expected = Pipeline(SETTINGS).process(table).alerts
    assert set(alerts.columns) == set(expected[0])
    assert by_key(sink.collected(alerts)) == by_key(expected)


def test_a_frame_with_the_schema_of_kafka(spark):
    rows = [{"host": "a", "load": {"cpu": row["cpu"]}} for row in records(spiked())]
    values = [json.dumps(row).encode() for row in rows]
    values[700:700] = [b"not JSON", None]
    messages = [(b"a", value, "metrics", 0, offset, datetime(2026, 1, 1), 0) for offset, value in enumerate(values)]
    frame = spark.createDataFrame(messages[::-1], KAFKA)
    alerts = detect_messages(frame, SETTINGS, sample=values[:10], shards=2)
    assert by_key(sink.collected(alerts)) == by_key(Pipeline(SETTINGS).process(rows).alerts) != {}


def test_the_command_reads_a_folder_and_keeps_its_plan(spark, server, stream, tmp_path):
    table, folder = fleet(10, 500, datetime.now(UTC) - timedelta(minutes=500)), tmp_path / "in"
    for number, part in enumerate(slices(table, 2)):
        arrive(folder, number, part, pyarrow.csv.write_csv, "csv")
    (folder / "broken.json").write_text('{"ts": ')
    options = ["--checkpoint", tmp_path / "checkpoint", "--master", "local[1]", "--shards", 2, "--once", "--json"]
    run = run_cli(
        "spark", folder, *options, "--conf=spark.sql.shuffle.partitions=1", "--url", server.url, "--stream", stream
    )

    assert run.returncode == 0, run.stderr
    assert "time: ts; key: host; fields: cpu, mem" in run.stderr
    assert "micro-batch 0: 5,000 records, 1 rejected" in run.stderr
    assert "broken.json: line 1" in run.stderr
    stored = server.client.alerts(stream)
    assert by_key(stored) == by_key(Pipeline(stream=stream).process(table).alerts) != {}
    assert {json.loads(line)["incident"] for line in run.stdout.splitlines()} == {a["incident"] for a in stored}

    def planned(settings):
        gone = job.Folder(str(tmp_path / "gone"), {})
        return job.planned(spark, gone, f"{tmp_path}/checkpoint/plan", StreamSettings.read(settings), stream, 2)

    assert planned({"sensitivity": "low"}).settings.fields == ("cpu", "mem")
    with pytest.raises(InputError, match="checkpoint does not fit: timezone was the default"):
        planned({"timezone": "Europe/Paris"})
