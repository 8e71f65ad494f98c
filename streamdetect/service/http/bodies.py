"""Reading a request's body within the limits."""

import asyncio
import io
import zlib
from types import TracebackType

from starlette.types import Receive

from streamdetect.errors import InputError
from streamdetect.service.service import Service
from streamdetect.service.streams.queue import overloaded

_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
_STEP_BYTES = 2**21


class Body:
    """`async with Body(...) as data` reads and decompresses a body, which counts as held until the block ends."""

    __slots__ = ("_headers", "_held", "_limit", "_receive", "_service")

    def __init__(
        self, service: Service, headers: dict[bytes, bytes], receive: Receive, limit: int | None = None
    ) -> None:
        self._service, self._headers, self._receive = service, headers, receive
        self._limit = limit or service.settings.max_body
        self._held = 0

    async def __aenter__(self) -> bytes:
        try:
            return await self._read()
        except BaseException:
            self._service.held_bytes -= self._held
            raise

    async def __aexit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._service.held_bytes -= self._held

    async def _read(self) -> bytes:
        encoding = self._headers.get(b"content-encoding", b"identity").lower()
        if encoding != b"identity" and encoding not in _ENCODINGS:
            raise InputError("Content-Encoding may be gzip or deflate", "unsupported_encoding", status=415)
        if int(self._headers.get(b"content-length", 0)) > self._limit:
            raise self._too_large()
        body = io.BytesIO()  # joining chunks would take the memory twice, and stop the event loop meanwhile
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise InputError("the request ended before its body did", "incomplete_body", status=400)
            body.write(message.get("body", b""))
            self._hold(body.tell())
            if not message.get("more_body"):
                return body.getvalue() if encoding == b"identity" else await self._inflate(body.getvalue())

    async def _inflate(self, packed: bytes) -> bytes:
        body, inflater, at = io.BytesIO(), None, 0
        try:
            while at < len(packed) or (inflater and not inflater.eof):
                if inflater is None or inflater.eof:  # gzip files may be joined end to end
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                piece = packed[at : at + _STEP_BYTES]  # zlib copies whatever it has not used
                chunk = await asyncio.to_thread(inflater.decompress, piece, _STEP_BYTES)
                at += len(piece) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
                if not (piece or chunk or inflater.eof):
                    raise zlib.error("it is cut short")
                body.write(chunk)
                self._hold(body.tell())
        except zlib.error as error:
            raise InputError(f"the body cannot be decompressed: {error}", "invalid_encoding", status=400) from None
        return body.getvalue()

    def _hold(self, size: int) -> None:
        if size > self._limit:
            raise self._too_large()
        service = self._service
        others = service.held_bytes - self._held
        service.held_bytes, self._held = others + size, size
        if others and service.held_bytes > service.settings.max_held:
            raise overloaded("the server holds too many request bodies")

    def _too_large(self) -> InputError:
        return InputError(f"the body is over the limit of {self._limit:,} bytes", "body_too_large", status=413)
