"""The body of a Prometheus remote write 1.0 request, as columns.

Prometheus sends every sample as a message of its own, with all of its labels. A protobuf library would make a dozen
Python objects of each, so a kernel walks the bytes instead, and labels become text only for a series that is new.
"""

from typing import NamedTuple

import cramjam
import numpy as np

from streamdetect.arrays import Array, Ints, Struct, struct
from streamdetect.errors import InputError
from streamdetect.hashing import FNV_START, fnv1a, mix
from streamdetect.kernels import helper, kernel
from streamdetect.limits import MAX_KEY_LENGTH

MAX_BYTES = 64 * 2**20  # after decompression
MAX_SAMPLES = 1_000_000
_LABEL_BYTES = 8 * MAX_KEY_LENGTH  # of one series; sure to be too long for a key, so no more are read

SAMPLE = struct(
    fingerprint=np.uint64,  # of its series, whatever the order of the labels
    time=np.int64,  # milliseconds
    value=np.float64,
    begin=np.int32,  # where its series lies in the body
    end=np.int32,
    suffix=np.uint8,
    stale=np.bool_,
)
# A native histogram is read as the two series that a classic one has beside its buckets.
_SUFFIXES = ("", "_count", "_sum", "_gcount", "_gsum")

_STALE_MARKER = 0x7FF0000000000002
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
# Tags: a field's number, and how it is written.
_SERIES, _METADATA = 1 << 3 | _BYTES, 3 << 3 | _BYTES
_LABEL, _SAMPLE, _HISTOGRAM = 1 << 3 | _BYTES, 2 << 3 | _BYTES, 4 << 3 | _BYTES
_NAME, _TEXT = 1 << 3 | _BYTES, 2 << 3 | _BYTES
_VALUE, _TIME = 1 << 3 | _FIXED64, 2 << 3 | _VARINT
_WHOLE_COUNT, _COUNT, _SUM = 1 << 3 | _VARINT, 2 << 3 | _FIXED64, 3 << 3 | _FIXED64
_RESET_HINT, _HISTOGRAM_TIME, _GAUGE_HINT = 14 << 3 | _VARINT, 15 << 3 | _VARINT, 3
_TYPE, _FAMILY = 1 << 3 | _VARINT, 2 << 3 | _BYTES
_GAUGE_TYPES, _COUNTER_TYPES = (2,), (1, 3, 5)  # a histogram's or a summary's count and sum are counters too


class WriteRequest(NamedTuple):
    data: Array
    samples: Array
    gauges: set[str]  # the metrics that its metadata calls gauges
    counters: set[str]  # the families that it calls counters

    def labels(self, sample: Struct) -> dict[str, str]:
        """Those of the sample's series. A label without a value is no label."""
        text = self.data[sample.begin : sample.end].tobytes()
        spans = (_label_spans(self.data, int(sample.begin), int(sample.end)) - sample.begin).tolist()
        labels = {text[a:b].decode(errors="replace"): text[c:d].decode(errors="replace") for a, b, c, d in spans}
        if sample.suffix:
            labels["__name__"] = labels.get("__name__", "") + _SUFFIXES[sample.suffix]
        return labels


def read(body: bytes) -> WriteRequest:
    try:
        size = cramjam.snappy.decompress_raw_len(body)
        if size > MAX_BYTES:
            raise InputError(f"the body unpacks to more than {MAX_BYTES:,} bytes", "body_too_large", status=413)
        data = np.empty(size, np.uint8)
        cramjam.snappy.decompress_raw_into(body, data.data)
    except cramjam.DecompressionError as error:
        raise InputError(f"the body is not a Snappy block: {error}", "invalid_encoding", status=400) from None
    samples = np.empty(min(size, MAX_SAMPLES), SAMPLE)
    families = np.empty((size // 4, 3), np.int32)
    try:
        sample_count, family_count = _walk(data, samples, families)
    except ValueError:
        raise InputError("the body is not a prometheus.WriteRequest", "invalid_protobuf", status=400) from None
    if max(sample_count, family_count) > MAX_SAMPLES:
        message = f"a request holds at most {MAX_SAMPLES:,} samples, and metadata of as many metrics"
        raise InputError(message, "too_many_values", status=413)
    gauges, counters = (_names(data, families[:family_count], types) for types in (_GAUGE_TYPES, _COUNTER_TYPES))
    return WriteRequest(data, samples[:sample_count], gauges, counters)


def _names(data: Array, families: Array, types: tuple[int, ...]) -> set[str]:
    return {data[begin:end].tobytes().decode(errors="replace") for type, begin, end in families if type in types}


@kernel
def _walk(data: Array, samples: Array, families: Array) -> tuple[int, int]:
    """Fill `samples`, as far as they have room, and `families` with types and names' places. Returns both counts."""
    at = sample_count = family_count = 0
    while at < len(data):
        tag, begin, at = _field(data, at, len(data))
        if tag == _SERIES:
            sample_count = _read_series(data, begin, at, samples, sample_count)
        elif tag == _METADATA and _find(data, begin, at, _TYPE)[0]:
            families[family_count, 0] = _find(data, begin, at, _TYPE)[0]
            families[family_count, 1], families[family_count, 2] = _find(data, begin, at, _FAMILY)
            family_count += 1
    return sample_count, family_count


@kernel
def _label_spans(data: Array, at: int, end: int) -> Ints:
    """A row for each label: where its name begins and ends, and then its value."""
    spans = np.empty((min((end - at) // 4, _LABEL_BYTES), 4), np.int64)
    count, left = 0, _LABEL_BYTES
    while at < end and left > 0:
        tag, begin, at = _field(data, at, end)
        if tag == _LABEL:
            name, text = _find(data, begin, at, _NAME), _find(data, begin, at, _TEXT)
            if text[1] > text[0]:
                spans[count] = name[0], min(name[1], name[0] + left), text[0], min(text[1], text[0] + left)
                count, left = count + 1, left - (name[1] - name[0]) - (text[1] - text[0])
    return spans[:count]


@helper
def _read_series(data: Array, begin: int, end: int, samples: Array, count: int) -> int:
    first, at, fingerprint = count, begin, np.uint64(0)
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == _LABEL:
            name, text = _find(data, start, at, _NAME), _find(data, start, at, _TEXT)
            if text[1] > text[0]:
                fingerprint += _hash(data, text[0], text[1], _hash(data, name[0], name[1], np.uint64(0)))
        elif tag == _SAMPLE:
            count = _add(samples, count, _find(data, start, at, _TIME)[0], _find(data, start, at, _VALUE)[0], 0)
        elif tag == _HISTOGRAM:
            time, total = _find(data, start, at, _HISTOGRAM_TIME)[0], _find(data, start, at, _SUM)[0]
            whole = np.float64(np.uint64(np.int64(_find(data, start, at, _WHOLE_COUNT)[0]))).view(np.int64)
            observations = total if total == _STALE_MARKER else _find(data, start, at, _COUNT)[0] | int(whole)
            suffix = 3 if _find(data, start, at, _RESET_HINT)[0] == _GAUGE_HINT else 1
            count = _add(samples, _add(samples, count, time, observations, suffix), time, total, suffix + 1)
    for index in range(first, min(count, len(samples))):
        sample = samples[index]
        sample.fingerprint, sample.begin, sample.end = fingerprint + np.uint64(sample.suffix), begin, end
    return count


@helper
def _add(samples: Array, count: int, time: int, bits: int, suffix: int) -> int:
    if count < len(samples):
        sample = samples[count]
        sample.time, sample.value, sample.suffix = time, np.int64(bits).view(np.float64), suffix
        sample.stale = bits == _STALE_MARKER
    return count + 1


@helper
def _hash(data: Array, begin: int, end: int, seed: np.uint64) -> np.uint64:
    """FNV-1a, then mixed so that sums of hashes are hashes too. Stores hold these, so it must not change."""
    return mix(fnv1a(data, begin, end, seed ^ FNV_START))


@helper
def _find(data: Array, at: int, end: int, wanted: int) -> tuple[int, int]:
    """A message's value for a tag, and where that ends; zeros, which are protobuf's defaults, if it has none."""
    found = 0, 0
    while at < end:
        tag, value, at = _field(data, at, end)
        if tag == wanted:
            found = value, at
    return found


@helper
def _field(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """The tag at `at`; its number, or for bytes where they begin; and where the next field begins."""
    tag, at = _varint(data, at, end)
    kind = tag & 7
    if kind == _VARINT:
        value, at = _varint(data, at, end)
        size = 0
    elif kind == _BYTES:
        size, at = _varint(data, at, end)
        value = at
    else:
        size, value = 8 if kind == _FIXED64 else 4 if kind == _FIXED32 else -1, 0
    if tag < 8 or not 0 <= size <= end - at:
        raise ValueError
    if kind == _FIXED64:
        for byte in range(8):
            value |= int(np.int64(data[at + byte]) << 8 * byte)
    return tag, value, at + size


@helper
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 64:
        byte = np.int64(data[at])
        value |= int((byte & 0x7F) << shift)
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    raise ValueError
