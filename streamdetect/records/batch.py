"""Records as columns: the form that they have from decoding onwards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import numpy as np

from streamdetect.arrays import Floats, Ints

T = TypeVar("T")
NO_TIME = -(2**63)
NO_TEXT = -1


@dataclass
class Text:
    """A column of text. `codes` index the distinct `labels`, and are `NO_TEXT` where the value is missing."""

    codes: Ints
    labels: list[str]

    def at(self, row: int) -> str | None:
        code = self.codes[row]
        return None if code == NO_TEXT else self.labels[code]


class Stray(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """A value that does not fit its field, such as a word among numbers. It is scored as missing."""

    row: int
    field: str
    text: str

    def in_row(self, row: int) -> "Stray":
        return Stray(row, self.field, self.text)


@dataclass(slots=True)
class Batch:
    """Records in order. Every array is C-contiguous and writable, so that each kernel compiles once."""

    fields: tuple[str, ...]  # the numeric fields
    values: Floats  # a row a record and a column a field; NaN where missing
    times: Ints | None = None  # microseconds since 1970 in UTC; NO_TIME where missing
    texts: dict[str, Text] = field(default_factory=dict)  # keys, identifiers and other text
    strays: list[Stray] = field(default_factory=list)
    evident_key: tuple[str, ...] = ()  # the text fields that tell series apart when the settings name no key

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints | slice) -> "Batch":
        """The given rows, in the given order."""
        strays = self.strays
        if strays and isinstance(rows, slice) and rows.step is None:
            begin, end, _ = rows.indices(len(self))
            strays = [stray.in_row(stray.row - begin) for stray in strays if begin <= stray.row < end]
        elif strays:
            moved = {old: new for new, old in enumerate(np.arange(len(self))[rows].tolist())}
            strays = [stray.in_row(moved[stray.row]) for stray in strays if stray.row in moved]
        return Batch(
            self.fields,
            self.values[rows],
            None if self.times is None else self.times[rows],
            {name: _used(text.codes[rows], text.labels) for name, text in self.texts.items()},
            strays,
            self.evident_key,
        )

    def text_cells(self) -> int:
        """The room that its labels and strays take, counted in numbers of eight bytes."""
        if not self.texts and not self.strays:
            return 0
        labels = sum(sum(map(len, text.labels)) for text in self.texts.values())
        return (labels + sum(len(stray.text) for stray in self.strays)) // 8

    def columns(self, fields: tuple[str, ...]) -> Floats:
        """The values of `fields` in that order, with NaN for those that this batch lacks."""
        if fields == self.fields:
            return self.values
        values = np.full((len(self), len(fields)), np.nan)
        position = {name: column for column, name in enumerate(self.fields)}
        present = [column for column, name in enumerate(fields) if name in position]
        values[:, present] = self.values[:, [position[fields[column]] for column in present]]
        return values


def pieces(batch: Batch, size: int) -> Iterable[Batch]:
    """The batch cut into runs of at most `size` records."""
    if len(batch) <= size:
        return [batch]
    return (batch.take(slice(begin, begin + size)) for begin in range(0, len(batch), size))


def joinable(items: Iterable[T], batch_of: Callable[[T], Batch], most_cells: int) -> Iterator[list[T]]:
    """Runs of items whose batches mean the same once concatenated, and then have at most about `most_cells` values."""
    run: list[T] = []
    numbers, texts = set[str](), set[str]()
    rows = words = 0
    last: Batch | None = None
    for item in items:
        batch = batch_of(item)
        rows += len(batch.values)
        words += (its_words := batch.text_cells())
        is_alike = last is not None and last.fields is batch.fields and last.texts.keys() == batch.texts.keys()
        if not is_alike:
            numbers.update(batch.fields)
            texts.update(batch.texts)
        if last is not None and (
            rows * (len(numbers) + len(texts) + 1) + words > most_cells
            or batch.evident_key != last.evident_key
            or not (is_alike or numbers.isdisjoint(texts))
        ):
            yield run
            run, numbers, texts, rows, words = [], set(batch.fields), set(batch.texts), len(batch), its_words
        run.append(item)
        last = batch
    if run:
        yield run


def concatenate(batches: Sequence[Batch]) -> Batch:
    """The batches end to end, with the fields of them all."""
    if len(batches) == 1:
        return batches[0]
    fields = tuple(dict.fromkeys(name for names in dict.fromkeys(batch.fields for batch in batches) for name in names))
    joined = Batch(fields, np.concatenate([batch.columns(fields) for batch in batches]))
    joined.evident_key = batches[-1].evident_key
    if any(batch.times is not None for batch in batches):
        joined.times = np.concatenate([np.full(len(b), NO_TIME) if b.times is None else b.times for b in batches])
    for name in dict.fromkeys(name for batch in batches for name in batch.texts):
        joined.texts[name] = _joined_text(name, batches)
    offset = 0
    for batch in batches:
        joined.strays += [stray.in_row(stray.row + offset) for stray in batch.strays]
        offset += len(batch)
    return joined


def _used(codes: Ints, labels: list[str]) -> Text:
    used, codes = np.unique(np.append(codes, NO_TEXT), return_inverse=True)
    return Text(codes[:-1] - 1, [labels[code] for code in used[1:].tolist()])


def _joined_text(name: str, batches: Sequence[Batch]) -> Text:
    texts = [batch.texts.get(name) or Text(np.full(len(batch), NO_TEXT), []) for batch in batches]
    code_of: dict[str, int] = {}
    recoded: list[int] = []
    offsets = []
    for text in texts:
        recoded.append(NO_TEXT)
        offsets.append(len(recoded))
        recoded += [code_of.setdefault(label, len(code_of)) for label in text.labels]
    codes = np.concatenate([text.codes for text in texts]) + np.repeat(offsets, [len(text.codes) for text in texts])
    return Text(np.array(recoded)[codes], list(code_of))
