"""`streamdetect spark`: the pipeline as a Spark Structured Streaming job."""

import math
import re
import signal
import time
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from streamdetect.cli.reading import reading_options
from streamdetect.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

    from streamdetect.settings import StreamSettings
    from streamdetect.spark.job import Source
    from streamdetect.spark.plan import Plan

_WAIT_SECONDS = 5


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in given)


@click.command()
@click.argument("folder", required=False)
@click.option("--kafka", metavar="HOST:PORT", help="Read JSON messages from these brokers, in place of a folder.")
@click.option("--topic", help="The Kafka topic, or several with commas.")
@click.option("--by-offset", is_flag=True, help="Take a key's messages in Kafka's order, not by their times.")
@click.option("--checkpoint", metavar="FOLDER", required=True, help="Where Spark keeps the models and its position.")
@reading_options
@click.option("--url", help="Send the alerts to this service. Its token comes from STREAMDETECT_TOKEN.")
@click.option("--stream", default="default", show_default=True, help="The name that the alerts carry.")
@click.option("--json", "as_json", is_flag=True, help="Print each alert as a line of JSON.")
@click.option("--once", is_flag=True, help="Stop when all that is there now is done.")
@click.option("--every", type=click.IntRange(0), default=10, show_default=True, help="Seconds between micro-batches.")
@click.option("--shards", type=int, default=64, show_default=True, help="Groups of keys; about four for each core.")
@click.option("--master", default="local[*]", show_default=True, help="Spark's master URL.")
@click.option("--conf", metavar="NAME=VALUE", multiple=True, callback=_pairs, help="A Spark property.")
@click.option("--option", metavar="NAME=VALUE", multiple=True, callback=_pairs, help="An option of Spark's source.")
def command(
    folder: str | None,
    kafka: str | None,
    topic: str | None,
    by_offset: bool,
    master: str,
    conf: dict[str, str],
    option: dict[str, str],
    **job_options: Any,
) -> None:
    """Score a folder of files or a Kafka topic on Apache Spark, and print the alerts.

    Each new file in FOLDER is read once, in any format that scan reads. Run it again with the same --checkpoint to
    carry on where it stopped.
    """
    if bool(folder) == bool(kafka):
        raise click.UsageError("give either a FOLDER or --kafka")
    if bool(kafka) != bool(topic) or (by_offset and not kafka):
        raise click.UsageError("--kafka and --topic go together, and --by-offset needs them")
    try:
        from pyspark.errors import PySparkException

        from streamdetect.spark import job

        import_module("google.protobuf")  # without it, a worker of Spark's crashes much later and names no cause
    except ModuleNotFoundError as error:
        missing = "protobuf" if str(error.name).startswith("google") else error.name
        raise InputError(f"{missing} is not installed; run: pip install 'streamdetect[spark]'") from None

    source: Source = job.Folder(folder or "", option)
    if kafka and topic:
        source = job.Kafka(kafka, topic, option, "offset" if by_offset else None)
        conf = {"spark.jars.packages": job.KAFKA_PACKAGE} | conf
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with job.session(master, conf) as spark:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # pyspark's own calls the JVM in mid-call
            _run(spark, source, **job_options)
    except KeyboardInterrupt:
        click.echo("stopped; the same command carries on from here", err=True)
    except PySparkException as error:
        raise InputError(_cause(error)) from None


def _run(
    spark: "SparkSession",
    source: "Source",
    checkpoint: str,
    settings: "StreamSettings",
    url: str | None,
    stream: str,
    as_json: bool,
    once: bool,
    every: int,
    shards: int,
) -> None:
    from streamdetect.cli.printing import print_alert
    from streamdetect.client import Client
    from streamdetect.service.streams.warm_up import compiled
    from streamdetect.spark import job, sink

    failures: list[Exception] = []

    def deliver(frame: "DataFrame", batch_id: int) -> None:
        alerts = sink.collected(frame)
        try:
            if client:
                sink.post(client, alerts)
            for alert in alerts:
                print_alert(alert, as_json)
        except (InputError, OSError) as error:
            failures.append(error)
            raise

    # A job that runs for ever outwaits a service that is down: its input stays in the source meanwhile.
    with Client(url, retry_for=60 if once else math.inf) if url else nullcontext() as client:
        if url:
            with Client(url, retry_for=0) as probe:
                probe.request("POST", "/v1/alerts", json={"alerts": []})
        while (plan := job.planned(spark, source, f"{checkpoint}/plan", settings, stream, shards)) is None:
            if once:
                raise InputError("there are no records yet", "no_records")
            time.sleep(_WAIT_SECONDS)
        _describe(plan)
        compiled(plan.settings)  # once, before workers on this machine would each do it
        writer = source.alerts(spark, plan).writeStream.foreachBatch(deliver)
        writer = writer.trigger(availableNow=True) if once else writer.trigger(processingTime=f"{every} seconds")
        query = writer.start(checkpointLocation=f"{checkpoint}/query")
        try:
            _follow(query, stream)
        except Exception:
            if failures:
                raise failures[0] from None
            raise
        finally:
            query.stop()


def _describe(plan: "Plan") -> None:
    from streamdetect.wording import listed

    parts = {"time": plan.schema.time_field, "key": plan.settings.key_fields, "fields": plan.settings.fields or ()}
    click.echo("; ".join(f"{part}: {listed(names) or 'none'}" for part, names in parts.items()), err=True)


def _follow(query: "StreamingQuery", stream: str) -> None:
    """Say what each micro-batch did, until the query ends."""
    from streamdetect.cli.printing import printable
    from streamdetect.spark.frames import metrics_name

    reported, ended = -1, False
    while not ended:
        time.sleep(1)  # here and not in the JVM, where an interrupt would break the connection
        ended = not query.isActive
        if not (latest := query.lastProgress) or latest.batchId <= reported:
            continue
        for progress in query.recentProgress:
            if progress.batchId > reported and (seen := progress.observedMetrics.get(metrics_name(stream))):
                reported, counts = progress.batchId, seen.asDict()
                problems = counts.pop("problems")
                said = [f"{count:,} {name}" for name, count in counts.items() if count or name == "records"]
                for line in [f"micro-batch {reported}: {', '.join(said)}", *problems]:
                    click.echo(printable(line), err=True)
    query.awaitTermination()


def _cause(error: Exception) -> str:
    """Our own refusal, if one lies under Spark's layers of tracebacks, or else the first line of Spark's."""
    ours = re.search(r"errors\.InputError: (.+)", str(error))
    return ours[1] if ours else f"Spark failed: {str(error).strip().splitlines()[0]}"
