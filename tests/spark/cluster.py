"""A real Spark cluster on this machine, which leaves no process behind."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from unittest import mock

from pyspark import SparkContext

from streamdetect.spark import job


@contextmanager
def local_cluster(megabytes=1024, **conf):
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, SPARK_LOCAL_DIRS=scratch):
        conf = {"spark.sql.shuffle.partitions": "2", "spark.executor.memory": f"{megabytes}m", **conf}
        session = job.session(f"local-cluster[2,1,{megabytes}]", conf)
        gateway = SparkContext._gateway
        try:
            yield session
        finally:
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()  # the JVM's signal to exit
            gateway.proc.wait(120)
            SparkContext._gateway = SparkContext._jvm = None


def executors():
    """The process ids of this cluster's executors."""
    command = ["pgrep", "-P", str(SparkContext._gateway.proc.pid), "-f", "CoarseGrainedExecutorBackend"]
    return sorted(map(int, subprocess.run(command, capture_output=True, text=True).stdout.split()))
