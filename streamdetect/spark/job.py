"""A whole job, as `streamdetect spark` runs it: the session, the source, and the plan kept beside the checkpoint."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import msgspec
import pyspark
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from streamdetect.errors import InputError
from streamdetect.settings import StreamSettings
from streamdetect.spark import frames, reading
from streamdetect.spark.plan import Fit, Layout, Plan, require_fit

_FILES = "path string, modificationTime timestamp, length long, content binary"
_SAMPLE_MESSAGES = 10_000
KAFKA_PACKAGE = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"


def session(master: str, conf: Mapping[str, str]) -> SparkSession:
    """On this machine, it listens on loopback only and has no web page."""
    options = {"spark.app.name": "streamdetect", "spark.master": master, "spark.log.level": "ERROR"}
    options["spark.ui.showConsoleProgress"] = "false"
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        options |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
        options |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": str(os.cpu_count() or 1)}
    return SparkSession.builder.config(map={**options, **conf}).getOrCreate()


class Source(Protocol):
    def layout(self, spark: SparkSession, settings: StreamSettings) -> Layout | None:
        """From the first records, or None if there are none yet."""

    def alerts(self, spark: SparkSession, plan: Plan) -> DataFrame: ...


@dataclass(frozen=True)
class Folder:
    path: str
    options: Mapping[str, str]

    def layout(self, spark: SparkSession, settings: StreamSettings) -> Layout | None:
        files = spark.read.format("binaryFile").options(**self.options).load(self.path)
        if (oldest := files.select("modificationTime", "path").orderBy("modificationTime", "path").first()) is None:
            return None
        [(content,)] = files.where(files.path == oldest.path).select("content").collect()
        try:
            return reading.layout_of_file(bytes(content), settings)
        except InputError as error:
            raise InputError(f"{oldest.path}: {error.message}", error.code) from None

    def alerts(self, spark: SparkSession, plan: Plan) -> DataFrame:
        options = {"maxBytesPerTrigger": str(2**28)} if "maxFilesPerTrigger" not in self.options else {}
        files = spark.readStream.format("binaryFile").schema(_FILES).options(**options | dict(self.options))
        return frames.alerts_of(files.load(self.path).select("path", "content"), plan, reading.files)


@dataclass(frozen=True)
class Kafka:
    servers: str
    topic: str
    options: Mapping[str, str]
    order_by: str | None

    def layout(self, spark: SparkSession, settings: StreamSettings) -> Layout | None:
        options = self._options() | {"startingOffsets": "earliest"}
        messages = spark.read.format("kafka").options(**options).load().select("value").dropna()
        sample = [bytes(row.value) for row in messages.take(_SAMPLE_MESSAGES)]
        return reading.layout_of_messages(sample, settings) if sample else None

    def alerts(self, spark: SparkSession, plan: Plan) -> DataFrame:
        options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": "2000000"} | self._options()
        messages = spark.readStream.format("kafka").options(**options).load()
        return frames.alerts_of_messages(messages, plan, self.order_by)

    def _options(self) -> dict[str, str]:
        return {"kafka.bootstrap.servers": self.servers, "subscribe": self.topic, **self.options}


def planned(
    spark: SparkSession, source: Source, path: str, settings: StreamSettings, stream: str, shards: int
) -> Plan | None:
    """The plan that was saved at `path`, if the settings still fit it; or a new one, once the source has records.

    Spark does the reading and writing, so that the path may be on any file system that it knows.
    """
    try:
        saved = spark.read.text(path).first()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        saved = None
    if saved:
        layout, fit = msgspec.json.decode(saved.value, type=tuple[Layout, Fit])
        plan = Plan.of(layout, settings, stream, shards)
        require_fit(fit, plan.fit())
        return plan
    if (first := source.layout(spark, settings)) is None:
        return None
    plan = Plan.of(first, settings, stream, shards)
    text = msgspec.json.encode((first, plan.fit())).decode()
    spark.range(0, 1, 1, 1).select(sql.lit(text)).write.mode("overwrite").text(path)
    return plan
