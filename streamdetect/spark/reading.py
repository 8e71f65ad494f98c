"""Before the shuffle: typed rows, Kafka messages or whole files become batches, by the readers that `scan` uses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS
from streamdetect.records import Batch, Decoder
from streamdetect.records.assembly import assemble, learn
from streamdetect.records.batch import NO_TIME, concatenate
from streamdetect.records.columns import Columns, RecordError, Room
from streamdetect.records.files.reader import open_records
from streamdetect.records.formats import arrow, json_records
from streamdetect.settings import StreamSettings
from streamdetect.spark.plan import Layout, Plan
from streamdetect.wording import listed, quoted

ORDER = "streamdetect:order"  # the column of a frame that gives the order, if the time does not
_MOST_BAD_IN_SAMPLE = 100


class Run(NamedTuple):
    """Records, and what to sort them by. Ties go by the name of the `source`, and then by the order of reading."""

    batch: Batch
    order: Ints
    source: str = ""


class Problem(NamedTuple):
    text: str
    rejected: int = 0  # messages or files left out


Reader = Callable[[Plan, pa.RecordBatch], Iterable[Run | Problem]]


def rows(plan: Plan, table: pa.RecordBatch) -> Iterator[Run | Problem]:
    order = _given_order(table)
    columns = arrow.to_columns(table if order is None else table.drop_columns([ORDER]), Room(MAX_FIELDS))
    yield from _run(plan, _decode(plan, columns, keep_bad_times=True), order)


def messages(plan: Plan, table: pa.RecordBatch) -> Iterator[Run | Problem]:
    """A message that the service would refuse is left out whole, and the others go on."""
    try:
        parsed = [_records_in(value) for value in table["value"].to_pylist()]
        columns = json_records.to_columns([record for records in parsed for record in records], Room(MAX_FIELDS))
        batch = _decode(plan, columns, keep_bad_times=False)
    except InputError as error:
        if error.code.startswith("ambiguous"):  # a setting cures it, so stop and lose nothing
            raise
        if (half := len(table) // 2) > 0:
            yield from messages(plan, table[:half])
            yield from messages(plan, table[half:])
        else:
            [message] = table.to_pylist()
            yield Problem("{topic}, partition {partition}, offset {offset}: ".format(**message) + error.message, 1)
        return
    order = _given_order(table)
    yield from _run(plan, batch, None if order is None else np.repeat(order, list(map(len, parsed))))


def files(plan: Plan, table: pa.RecordBatch) -> Iterator[Run | Problem]:
    """A file that `scan` would refuse is left out whole, and the others go on."""
    for path, content in zip(table["path"].to_pylist(), table["content"], strict=True):
        try:
            with open_records(content.as_py(), plan.settings.model_copy(update={"fields": None})) as file:
                file.schema = plan.schema
                batches = [batch for batch, _ in file.in_file_order()]
            if file.names.keys().isdisjoint(plan.settings.fields or ()):
                raise InputError(f"it has none of the fields {listed(plan.settings.fields or ())}")
        except InputError as error:
            if error.code.startswith("ambiguous"):
                raise InputError(f"{path}: {error.message}", error.code) from None
            yield Problem(f"{path}: {error.message}", 1)
            continue
        for batch in batches:
            yield from _run(plan, batch, None, path)


def layout_of_messages(values: Sequence[bytes | None], settings: StreamSettings) -> Layout:
    """Bad messages are passed over. The query reports them when it gets there."""
    records: list[Any] = []
    for value in values:
        with suppress(InputError):
            records += [record for record in _records_in(value) if isinstance(record, dict)]
    refusal = InputError("the sample of messages has no JSON record to learn the fields from", "no_records")
    for _ in range(min(len(records), _MOST_BAD_IN_SAMPLE)):
        try:
            batch, decoder = Decoder(settings).table(records)
        except RecordError as error:
            if error.code.startswith("ambiguous") or error.code == "missing_field":
                raise
            refusal = error
            del records[error.record or 0]
        else:
            return Layout.of_sample(batch, decoder.schema, settings)
    raise refusal


def layout_of_file(content: bytes, settings: StreamSettings) -> Layout:
    with open_records(content, settings) as file:
        batch = concatenate([batch for batch, _ in file])
    return Layout.of_sample(batch, file.schema, settings)


def _records_in(value: bytes | None) -> list[Any]:
    try:
        return json_records.parse(value) if value else []  # without a value, it is Kafka's mark of a deletion
    except UnicodeError:
        raise InputError("the message is not JSON in UTF-8", "invalid_json") from None


def _decode(plan: Plan, columns: Columns, *, keep_bad_times: bool) -> Batch:
    try:
        schema = learn(plan.schema, plan.settings, columns, MAX_FIELDS)
        return assemble(schema, plan.settings, columns, keep_bad_times=keep_bad_times)[0]
    except RecordError as error:  # its place in a piece of a partition would tell nobody anything
        raise InputError(error.detail.lstrip(",: "), error.code, field=error.field) from None


def _given_order(table: pa.RecordBatch) -> Ints | None:
    if ORDER not in table.schema.names:
        return None
    if table[ORDER].null_count:
        raise InputError("the column that order_by names is null in some records", "missing_field")
    order: Ints = table[ORDER].cast(pa.int64()).to_numpy()
    return order


def _run(plan: Plan, batch: Batch, order: Ints | None, source: str = "") -> Iterator[Run | Problem]:
    if new := [name for name in batch.fields if name not in plan.schema.roles]:
        yield Problem(f"not scored, since the checkpoint began without them: {listed(new)}")
    for stray in batch.strays[:1]:
        yield Problem(f"field {quoted(stray.field)}: cannot read {quoted(stray.text)}; scored as missing")
    if not len(batch):
        return
    if order is None:
        # As in a file, a record without a time stays behind the one that it followed.
        times = np.full(len(batch), NO_TIME) if batch.times is None else batch.times
        order = times[np.maximum.accumulate(np.where(times == NO_TIME, 0, np.arange(len(times))))]
    scored = plan.settings.fields or ()
    batch.values, batch.fields = batch.columns(scored), scored
    yield Run(batch, order, source)
