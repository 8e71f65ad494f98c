"""Reading a request's body within the limits."""

import asyncio
import zlib
from types import TracebackType

from starlette.types import Receive

from streamdetect.errors import InputError
from streamdetect.service.service import Service
from streamdetect.service.stream import overloaded

_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")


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
        chunks = []
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise InputError("the request ended before its body did", "incomplete_body", status=400)
            chunks.append(message.get("body", b""))
            self._hold(self._held + len(chunks[-1]))
            if not message.get("more_body"):
                break
        body = b"".join(chunks)
        return body if encoding == b"identity" else await self._inflate(body)

    async def _inflate(self, body: bytes) -> bytes:
        chunks: list[bytes] = []
        size = 0
        inflater = None
        try:
            while body or (inflater and not inflater.eof):
                if inflater is None or inflater.eof:  # gzip files may be joined end to end
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                chunks.append(await asyncio.to_thread(inflater.decompress, body, 2**22))
                body = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if not chunks[-1] and not inflater.eof:
                    raise zlib.error("it is cut short")
                size += len(chunks[-1])
                self._hold(size)
        except zlib.error as error:
            raise InputError(f"the body cannot be decompressed: {error}", "invalid_encoding", status=400) from None
        return b"".join(chunks)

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
