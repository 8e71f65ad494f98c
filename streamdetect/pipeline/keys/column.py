"""Keys and categories, from a batch's text."""

import hashlib
from collections.abc import Iterable

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.records.batch import NO_TEXT, Batch, Text

Key = str | None


def key_column(batch: Batch, key_fields: tuple[str, ...]) -> Text | None:
    """Each record's key, or None for a stream without keys. The parts of a key are joined with slashes."""
    names = key_fields or batch.evident_key
    if len(names) <= 1:
        return as_text(batch, names[0]) if names else None
    parts = [as_text(batch, name) for name in names]
    codes = np.zeros(len(batch), np.int64)
    for part in parts:
        _, firsts, codes = np.unique(codes * (len(part.labels) + 1) + part.codes + 1, True, True)
    columns = []
    for part in parts:
        escaped = [*(label.replace("\\", "\\\\").replace("/", "\\/") for label in part.labels), ""]
        columns.append([escaped[code] for code in part.codes[firsts].tolist()])
    keys = list(map("/".join, zip(*columns, strict=True)))
    # A key may be inferred after other records have come, and those like them must keep their models.
    if not key_fields and keys[:1] == ["/" * (len(parts) - 1)]:
        return Text(codes - 1, keys[1:])
    return Text(codes, keys)


def key_count_bound(batch: Batch, key_fields: tuple[str, ...]) -> int:
    """At least the number of distinct keys in the batch, and quicker to find."""
    bound = 1
    for name in key_fields or batch.evident_key:
        bound *= len(batch.texts[name].labels) + 1 if name in batch.texts else len(batch)
    return min(bound, len(batch))


def categories(batch: Batch, names: Iterable[str]) -> Ints:
    """A hash of each record's values in the named fields, the same whatever their order."""
    combined = np.zeros(len(batch), np.int64)
    for name in names:
        text = as_text(batch, name)
        hashes = b"".join(hashlib.blake2b(f"{name}\0{label}".encode(), digest_size=8).digest() for label in text.labels)
        combined ^= np.frombuffer(hashes + bytes(8), "<i8")[text.codes]
    return combined


def as_text(batch: Batch, name: str) -> Text:
    if name in batch.texts:
        return batch.texts[name]
    # Stored as numbers, before the settings made a key or a category of the field.
    numbers = batch.columns((name,))[:, 0]
    distinct, codes = np.unique(numbers, return_inverse=True)
    labels = [repr(number).removesuffix(".0") for number in distinct[~np.isnan(distinct)].tolist()]
    return Text(np.where(np.isnan(numbers), NO_TEXT, codes), labels)
