"""A whole file at once, for the methods that need hindsight."""

from dataclasses import dataclass

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_TABLE_FIELDS
from streamdetect.records.assembly import read_text
from streamdetect.records.batch import NO_TEXT, Batch, Stray, Text, concatenate
from streamdetect.records.columns import check_size, field_names, is_missing
from streamdetect.records.files.reader import Location, open_records
from streamdetect.records.schema import Role, Schema
from streamdetect.records.schema import names as naming
from streamdetect.settings import StreamSettings
from streamdetect.wording import listed, quoted

_CHUNK_BYTES = 2**26  # large, since each chunk costs a little for every column


@dataclass
class Table:
    batch: Batch  # rows and fields in the file's order
    rows: Ints  # counted from 1
    id_field: str | None  # the text field that names the rows
    schema: Schema
    notes: list[str]

    @property
    def names(self) -> list[str] | None:
        if self.id_field is None:
            return None
        text = self.batch.texts[self.id_field]
        labels = [*text.labels, ""]
        return [labels[code] for code in text.codes.tolist()]


def read_table(
    location: Location,
    settings: StreamSettings,
    transpose: bool = False,
    id: str | None = None,
    log2: bool = False,
    max_bytes: int | None = None,
) -> Table:
    """`id` is the column that names the file's rows. `transpose` makes each of those rows a field."""
    wanted = settings.fields
    # A table's fields may be categories, so naming one does not make it numeric.
    reading = settings.model_copy(update={"fields": None})
    with open_records(location, reading, max_bytes, chunk_bytes=_CHUNK_BYTES, max_fields=MAX_TABLE_FIELDS) as file:
        if id is not None:
            file.roles[id] = "text"
        batches, count = [], 0
        for batch, _ in file.in_file_order():
            count += len(batch)
            check_size(count, len(file.schema.roles), MAX_TABLE_FIELDS)
            batches.append(batch)
    batch, schema, notes = concatenate(batches), file.schema, file.notes
    if id is not None and id not in batch.texts:
        raise InputError(f"there is no field {quoted(id)}, only {listed(list(file.names))}", "missing_field", field=id)
    fields = tuple(name for name in file.names if schema.roles.get(name) == "number")
    batch.values, batch.fields = np.ascontiguousarray(batch.columns(fields)), fields
    batch.texts = {name: batch.texts[name] for name in file.names if name in batch.texts and name not in fields}
    id = id or _naming_field(batch, any_text=transpose)
    for name in batch.texts.keys() - {id, *settings.key_fields, *batch.evident_key}:
        batch.texts[name] = _without_missing_words(batch.texts[name])
    if empty := [name for name in file.names if name not in schema.roles and not name.startswith("column_")]:
        notes.append(f"no values in {listed(empty)}")
    if transpose:
        batch, id = _transposed(batch, id, notes)
        roles: dict[str, Role] = dict.fromkeys(batch.fields, "number")
        schema = Schema(roles | dict.fromkeys(batch.texts, "text"), decimal_mark=schema.decimal_mark)
    for name in wanted or ():
        if name not in schema.roles and name not in file.names:
            message = f"there is no field {quoted(name)}, only {listed([*batch.fields, *batch.texts])}"
            raise InputError(message, "missing_field", field=name)
    if log2:
        _take_logarithms(batch, notes)
    return Table(batch, np.arange(1, len(batch) + 1), id, schema, notes)


def _naming_field(batch: Batch, *, any_text: bool) -> str | None:
    distinct = [name for name, text in batch.texts.items() if len(text.labels) == len(batch)]
    named = [name for name in distinct if name != "index" and (naming.is_identifier(name) or naming.is_label(name))]
    return next(iter(named or distinct or (batch.texts if any_text else ())), None)


def _without_missing_words(text: Text) -> Text:
    kept = np.array([not is_missing(label) for label in text.labels], np.bool_)
    codes = np.append(np.where(kept, np.cumsum(kept) - 1, NO_TEXT), NO_TEXT)
    return Text(codes[text.codes], [label for label, keep in zip(text.labels, kept, strict=True) if keep])


def _transposed(batch: Batch, id_field: str | None, notes: list[str]) -> tuple[Batch, str]:
    check_size(len(batch.fields), len(batch), MAX_TABLE_FIELDS)
    if not batch.fields:
        raise InputError("there are no numeric columns to turn into rows")
    labels = [batch.texts[id_field].at(row) if id_field else None for row in range(len(batch))]
    name_field, *fields = field_names(["name", *(label or f"row_{row}" for row, label in enumerate(labels, 1))])
    if others := [name for name in batch.texts if name != id_field]:
        notes.append(f"left out the text in {listed(others)}")
    texts = {name_field: Text(np.arange(len(batch.fields)), list(batch.fields))}
    row_of = {name: row for row, name in enumerate(batch.fields)}
    words: dict[int, list[str | None]] = {}
    for stray in batch.strays:
        if stray.field in row_of:
            words.setdefault(stray.row, [None] * len(row_of))[row_of[stray.field]] = stray.text
    numeric = np.ones(len(fields), np.bool_)
    strays = []
    for column, cells in words.items():
        if np.isnan(batch.values[column]).all():  # a row of words, such as each sample's class
            texts[fields[column]] = read_text(fields[column], cells, is_key=False)
            numeric[column] = False
        else:
            strays += [Stray(row, fields[column], cell) for row, cell in enumerate(cells) if cell is not None]
    kept = tuple(name for name, keep in zip(fields, numeric, strict=True) if keep)
    return Batch(kept, np.ascontiguousarray(batch.values[numeric].T), None, texts, sorted(strays)), name_field


def _take_logarithms(batch: Batch, notes: list[str]) -> None:
    """Counts hold zeros and arrays hold negative intensities, which have no logarithm."""
    if negative := int(np.sum(batch.values < 0)):
        notes.append(f"took log2(x + 1), with {negative:,} negative values as 0")
    elif np.any(batch.values == 0):
        notes.append("took log2(x + 1), since there are zeros")
    else:
        batch.values = np.log2(batch.values)
        return
    batch.values = np.log2(np.maximum(batch.values, 0) + 1)
