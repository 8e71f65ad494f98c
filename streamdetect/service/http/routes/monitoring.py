"""The health check and the metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamdetect.service import metrics
from streamdetect.service.http.parameters import TheService

router = APIRouter(tags=["operation"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """The server listens only once its kernels are compiled, so an answer means ready."""
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(service: TheService) -> Response:
    streams = service.streams()
    used, reusable, free = service.database.space()
    metrics.STREAMS.set(len(streams))
    metrics.QUEUED_RECORDS.set(sum(stream.queued_records for stream in streams))
    metrics.SUBSCRIBERS.set(service.subscribers)
    metrics.OPEN_INCIDENTS.set(sum(service.alerts.count_open().values()))
    metrics.MODEL_BYTES.set(service.budget.held())
    metrics.STORE_BYTES.set(used)
    metrics.DISK_FREE_BYTES.set(reusable + free)
    return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
