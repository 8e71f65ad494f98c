"""Running the service under uvicorn."""

import asyncio
import gc
import logging
import re
import signal
import socket
import sys
from contextlib import closing

import uvicorn

from streamdetect.errors import InputError
from streamdetect.service.http.app import App
from streamdetect.service.integrations import Integrations
from streamdetect.service.logs import start_logging
from streamdetect.service.service import Service
from streamdetect.settings.server import ServerSettings

_DRAIN_SECONDS = 20

logger = logging.getLogger(__name__)


def serve(settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT, then finish what was accepted, save, and return."""
    start_logging(settings.log_level)
    # A commit takes the GIL back several times, and by default would wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    config = uvicorn.Config(
        "",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        ws_max_size=4_096,
        ws_per_message_deflate=False,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped. These handlers make that, and a signal in start-up, harmless.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    with closing(_bound(settings)) as listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_run(server, settings, listener))


async def _run(server: uvicorn.Server, settings: ServerSettings, listener: socket.socket) -> None:
    logger.info("loading the models")
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"{'https' if settings.tls_certificate else 'http'}://{host}:{listener.getsockname()[1]}"
    public_url = str(settings.public_url or re.sub(r"0\.0\.0\.0|\[::\]", socket.gethostname(), url)).rstrip("/")
    async with Service.running(settings) as service, Integrations.running(service, public_url) as integrations:
        server.config.app = App(service, integrations)
        server.config.load()
        gc.freeze()  # or each full collection would walk all of numba's objects while requests wait
        listener.listen(server.config.backlog)
        logger.info("ready", extra={"url": url, "data_dir": str(settings.data_dir.resolve())})
        await server.serve([listener])
    logger.info("stopped")


def _bound(settings: ServerSettings) -> socket.socket:
    """Bound before the slow start-up, so that a port in use is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None
    return listener
