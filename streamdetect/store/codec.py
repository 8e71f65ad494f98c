"""A batch as bytes. This is part of the stored format: MessagePack around little-endian arrays.

A sparse batch leaves out its empty fields and is compressed as a whole, so that it costs only what it holds.
"""

from dataclasses import replace
from itertools import compress
from typing import Any

import cramjam
import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.records.batch import NO_TEXT, Batch, Stray, Text


class _Packed(msgspec.Struct, array_like=True):
    count: int
    fields: tuple[str, ...]
    values: memoryview
    coarse: bool
    times: memoryview | None
    texts: dict[str, tuple[memoryview, list[str] | bytes]]  # codes, and labels that are compressed if many
    strays: list[Stray]
    evident_key: tuple[str, ...]
    buckets: bytes | None = None  # another encoded batch


_DECODER = msgspec.msgpack.Decoder(_Packed)
_LABELS = msgspec.msgpack.Decoder(list[str])
_MANY_LABELS = 200
_FEW_FIELDS = 16  # too few for their gaps to matter
_MANY_STRAYS = 64
_ZSTD = b"\x28\xb5\x2f\xfd"  # no MessagePack array starts so


def encode(batch: Batch, *, coarse: bool = False, buckets: Batch | None = None) -> bytes:
    """With `coarse`, a value keeps the top half of its 32-bit float: two digits, which is enough to draw it.

    `buckets` go along in full precision, for `decode_buckets`.
    """
    if not _is_sparse(batch):
        return _encode(batch, coarse, buckets)
    return bytes(cramjam.zstd.compress(_encode(_without_empty_fields(batch), coarse, buckets), 1))


def _is_sparse(batch: Batch) -> bool:
    width = len(batch.fields) + len(batch.texts)
    if width <= _FEW_FIELDS:
        return len(batch.strays) >= _MANY_STRAYS
    gaps = [np.isnan(batch.values), *(text.codes == NO_TEXT for text in batch.texts.values())]
    return bool(2 * sum(map(np.count_nonzero, gaps)) > width * len(batch))


def _without_empty_fields(batch: Batch) -> Batch:
    kept: Any = ~np.isnan(batch.values).all(axis=0)
    texts = {name: text for name, text in batch.texts.items() if text.labels}
    return replace(batch, fields=tuple(compress(batch.fields, kept)), values=batch.values[:, kept], texts=texts)


def _encode(batch: Batch, coarse: bool, buckets: Batch | None) -> bytes:
    if coarse:
        values = _bytes(batch.values.astype("<f4", copy=False).ravel().view("<u2")[1::2], "<u2")
    else:
        values = _bytes(batch.values, "<f8")
    times = None if batch.times is None else _bytes(batch.times, "<i8")
    texts = {name: (_bytes(text.codes, "<i4"), _packed_labels(text.labels)) for name, text in batch.texts.items()}
    packed = _Packed(len(batch), batch.fields, values, coarse, times, texts, batch.strays, batch.evident_key)
    packed.buckets = _encode(buckets, False, None) if buckets else None
    return msgspec.msgpack.encode(packed)


def decode(encoded: bytes) -> Batch:
    packed = _DECODER.decode(decompressed(encoded))
    values: Array
    if packed.coarse:
        values = np.left_shift(np.frombuffer(packed.values, "<u2"), 16, dtype=np.uint32).view(np.float32)
    else:
        values = np.frombuffer(packed.values, "<f8")
    return Batch(
        packed.fields,
        values.astype(np.float64).reshape(packed.count, len(packed.fields)),
        None if packed.times is None else np.frombuffer(packed.times, "<i8").astype(np.int64),
        {
            name: Text(np.frombuffer(codes, "<i4").astype(np.int64), _unpacked_labels(labels))
            for name, (codes, labels) in packed.texts.items()
        },
        packed.strays,
        packed.evident_key,
    )


def decode_buckets(encoded: bytes) -> Batch | None:
    buckets = _DECODER.decode(decompressed(encoded)).buckets
    return None if buckets is None else decode(buckets)


def decompressed(packed: bytes) -> bytes:
    """A MessagePack array or a JSON object, whether or not it was compressed."""
    return bytes(cramjam.zstd.decompress(packed)) if packed.startswith(_ZSTD) else packed


def _packed_labels(labels: list[str]) -> list[str] | bytes:
    return labels if len(labels) < _MANY_LABELS else bytes(cramjam.zstd.compress(msgspec.msgpack.encode(labels), 1))


def _unpacked_labels(labels: list[str] | bytes) -> list[str]:
    return labels if isinstance(labels, list) else _LABELS.decode(bytes(cramjam.zstd.decompress(labels)))


def _bytes(array: Array, dtype: str) -> memoryview:
    return np.ascontiguousarray(array, dtype).ravel().view(np.uint8).data
