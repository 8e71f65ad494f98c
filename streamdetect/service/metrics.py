"""Prometheus metrics. No label takes text from a request, so the number of series is fixed."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

RECORDS = Counter("streamdetect_records", "Records stored")
ALERTS = Counter("streamdetect_alerts", "Alerts stored", ["kind", "state"])
REFUSALS = Counter("streamdetect_refusals", "Requests answered with an error", ["status"])
INGEST_SECONDS = Histogram(
    "streamdetect_ingest_seconds",
    "Time to score and commit one group of requests",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
SUBSCRIBERS = Gauge("streamdetect_subscribers", "Open websockets")
STREAMS = Gauge("streamdetect_streams", "Streams")
QUEUED_RECORDS = Gauge("streamdetect_queued_records", "Records that wait to be scored")
OPEN_INCIDENTS = Gauge("streamdetect_open_incidents", "Incidents that have not resolved")
MODEL_BYTES = Gauge("streamdetect_model_bytes", "Model state in memory")
STORE_BYTES = Gauge("streamdetect_store_bytes", "Size of the stored data")
DISK_FREE_BYTES = Gauge("streamdetect_disk_free_bytes", "Room left for the store")

RECEIVER_UP = Gauge("streamdetect_receiver_up", "0 while a webhook or Alertmanager is failing", ["receiver"])
RECEIVER_BACKLOG = Gauge("streamdetect_receiver_backlog", "Alerts that a receiver has yet to deal with", ["receiver"])
DELIVERIES = Counter("streamdetect_deliveries", "Requests to receivers", ["receiver", "outcome"])
REMOTE_SAMPLES = Counter("streamdetect_remote_write_samples", "Samples that came by remote write", ["outcome"])
MQTT_UP = Gauge("streamdetect_mqtt_up", "1 while connected to the broker and subscribed", ["client"])
MQTT_MESSAGES = Counter("streamdetect_mqtt_messages", "Messages from the broker", ["outcome"])
