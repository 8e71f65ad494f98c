"""Remote write requests, made by the protobuf library."""

import struct

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
COUNTER, GAUGE = 1, 2

_MESSAGES = {
    "Label": {"name": (1, "string"), "value": (2, "string")},
    "Sample": {"value": (1, "double"), "timestamp": (2, "int64")},
    "Exemplar": {"labels": (1, "Label"), "value": (2, "double"), "timestamp": (3, "int64")},
    "Histogram": {
        "count_int": (1, "uint64"),
        "count_float": (2, "double"),
        "sum": (3, "double"),
        "schema": (4, "sint32"),
        "reset_hint": (14, "int32"),
        "timestamp": (15, "int64"),
    },
    "TimeSeries": {
        "labels": (1, "Label"),
        "samples": (2, "Sample"),
        "exemplars": (3, "Exemplar"),
        "histograms": (4, "Histogram"),
    },
    "Metadata": {"type": (1, "int32"), "metric_family_name": (2, "string"), "help": (4, "string")},
    "WriteRequest": {"timeseries": (1, "TimeSeries"), "metadata": (3, "Metadata")},
}


def _request_class():
    file = descriptor_pb2.FileDescriptorProto(name="remote.proto", package="prometheus", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            if kind in _MESSAGES:
                described.field.add(name=name, number=number, label="LABEL_REPEATED", type_name=f".prometheus.{kind}")
            else:
                described.field.add(name=name, number=number, type=f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("prometheus.WriteRequest"))


WriteRequest = _request_class()


def compressed(data):
    return bytes(cramjam.snappy.compress_raw(data))


def body(timeseries=(), metadata=()):
    return compressed(WriteRequest(timeseries=timeseries, metadata=metadata).SerializeToString())


def labelled(labels):
    return [{"name": name, "value": value} for name, value in labels.items()]


def sample(metric, seconds, value, **labels):
    """One sample as a series of its own, as Prometheus sends it."""
    samples = [{"timestamp": round(seconds * 1000), "value": value}]
    return {"labels": labelled({"__name__": metric, **labels}), "samples": samples}
