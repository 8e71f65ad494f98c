"""Bytes of text in any usual encoding, as UTF-8 in blocks of whole lines."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from streamdetect.errors import InputError

_NOT_TEXT = "this is neither text nor a known binary format"
_WESTERN = "cp1252"
_WINDOWS_ENCODINGS = [_WESTERN, "cp1251", "cp1250", "cp1253", "cp932", "gb18030", "cp949", "cp950"]
_QUOTED_CELL = re.compile(rb'(?<![^,;\t|\n ])"(?:[^"]++|"")*+(")?')


def in_pieces(data: bytes | memoryview, size: int) -> Iterator[bytes]:
    return (bytes(data[begin : begin + size]) for begin in range(0, len(data), size))


def as_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Undo UTF-16 and UTF-32, which show in the first bytes, and drop a byte-order mark."""
    pieces = iter(pieces)
    first = next(pieces, b"")
    encoding = json.detect_encoding(first)  # by the byte-order mark, or else by where the zero bytes are
    if encoding.startswith("utf-8") or (encoding.endswith("e") and first[:4].count(0) < 2):  # one zero is no pattern
        if b"\0" in first[:1024]:
            raise InputError(_NOT_TEXT, "invalid_format", status=400)
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from pieces
        return
    try:
        yield from map(str.encode, codecs.iterdecode(chain([first], pieces), encoding))
    except UnicodeError:
        raise InputError(_NOT_TEXT, "invalid_format", status=400) from None


class Recoder:
    """Passes UTF-8 through. Anything else is read in the encoding that the first such text seems to have."""

    def __init__(self) -> None:
        self.encoding: str | None = None

    def __call__(self, block: bytes) -> bytes:
        if block.isascii():
            return block
        try:
            block.decode()
        except UnicodeDecodeError:
            self.encoding = self.encoding or _legacy_encoding(block)
            return block.decode(self.encoding, errors="replace").encode()
        return block


def _legacy_encoding(block: bytes) -> str:
    # charset-normalizer takes "°C" for Korean and "São" for Czech, so it is asked only about other alphabets,
    # whose bytes come in runs.
    run = re.search(rb"[\x80-\xff]{3}", block)
    if not run:
        return _WESTERN
    from charset_normalizer import from_bytes

    # Only words, since among many digits it takes Greek for Russian. A character's second byte can be as low as "@".
    words = re.findall(rb"[@-\xff]{2,}", block[max(run.start() - 1000, 0) :][:65_536])
    best = from_bytes(b" ".join(words[:2000]), cp_isolation=_WINDOWS_ENCODINGS).best()
    return best.encoding if best else _WESTERN


def open_quote(block: bytes) -> int | None:
    """Where the quoted cell starts that `block` ends inside, if it does."""
    if b'"' not in block or block.count(b'"') % 2 == 0:
        return None
    return next((cell.start() for cell in _QUOTED_CELL.finditer(block) if not cell[1]), None)


def whole_lines(pieces: Iterable[bytes], longest: int) -> Iterator[bytes]:
    """The same text, cut only between lines. A line break in quotes is not between lines."""
    rest = b""
    for piece in pieces:
        block = rest + piece
        if b"\n" not in block and b"\r" in block[:-1]:
            block = block.replace(b"\r", b"\n")
        end = block.rfind(b"\n") + 1
        lines = block[:end]
        if (quote := open_quote(lines)) is not None:
            end = block.rfind(b"\n", 0, quote) + 1
            lines = block[:end]
        rest = block[end:]
        if len(rest) > longest:
            raise InputError(f"a line or a quoted cell is over {longest:,} bytes long", "too_large", status=413)
        if lines:
            yield lines
    if rest:
        yield rest
