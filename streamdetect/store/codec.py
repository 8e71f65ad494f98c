"""A batch as bytes. This is part of the stored format: MessagePack around little-endian arrays."""

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.records.batch import Batch, Stray, Text


class _Packed(msgspec.Struct, array_like=True):
    count: int
    fields: tuple[str, ...]
    values: memoryview
    coarse: bool
    times: memoryview | None
    texts: dict[str, tuple[memoryview, list[str]]]
    strays: list[Stray]
    evident_key: tuple[str, ...]


_DECODER = msgspec.msgpack.Decoder(_Packed)


def encode(batch: Batch, *, coarse: bool = False) -> bytes:
    """With `coarse`, a value keeps the top half of its 32-bit float: two digits, which is enough to draw it."""
    if coarse:
        values = _bytes(batch.values.astype("<f4", copy=False).ravel().view("<u2")[1::2], "<u2")
    else:
        values = _bytes(batch.values, "<f8")
    times = None if batch.times is None else _bytes(batch.times, "<i8")
    texts = {name: (_bytes(text.codes, "<i4"), text.labels) for name, text in batch.texts.items()}
    packed = _Packed(len(batch), batch.fields, values, coarse, times, texts, batch.strays, batch.evident_key)
    return msgspec.msgpack.encode(packed)


def decode(encoded: bytes) -> Batch:
    packed = _DECODER.decode(encoded)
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
            name: Text(np.frombuffer(codes, "<i4").astype(np.int64), labels)
            for name, (codes, labels) in packed.texts.items()
        },
        packed.strays,
        packed.evident_key,
    )


def _bytes(array: Array, dtype: str) -> memoryview:
    return np.ascontiguousarray(array, dtype).ravel().view(np.uint8).data
