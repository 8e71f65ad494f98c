"""What the driver decides for every executor, so that nothing depends on which of them saw which records."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import msgspec
import pyarrow as pa

from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS
from streamdetect.pipeline import Pipeline
from streamdetect.pipeline.fields import newcomers
from streamdetect.records import Batch, Schema
from streamdetect.records.columns import Room
from streamdetect.records.formats import arrow
from streamdetect.records.schema import names
from streamdetect.records.schema.roles import with_new_fields, with_settings
from streamdetect.settings import StreamSettings
from streamdetect.wording import listed, quoted

DEFAULT_SHARDS = 64
MAX_SHARDS = 65_536
_LAYOUT = "the layout of the release's models"

Fit = dict[str, Any]


class Layout(msgspec.Struct, frozen=True):
    """The role of each field, and the order in which the numeric ones are scored."""

    schema: Schema
    fields: tuple[str, ...]

    @classmethod
    def of_sample(cls, batch: Batch, schema: Schema, settings: StreamSettings) -> "Layout":
        return cls(msgspec.structs.replace(schema, words={}, repeated_hour=None), newcomers(batch, (), settings))

    @classmethod
    def of_types(cls, columns: pa.Schema, settings: StreamSettings) -> "Layout":
        """From names and types alone: the usual rules read a made-up record of those types."""
        table = pa.Table.from_pylist([{column.name: _typical(column) for column in columns}], columns)
        record = arrow.to_columns(table, Room(MAX_FIELDS))
        declared = with_settings(Schema(), settings)
        for name in (*(settings.fields or ()), *settings.key_fields, *declared.time_field):
            if name not in record.named:
                known = listed(list(record.named))
                raise InputError(f"there is no field {quoted(name)}, only {known}", "missing_field", field=name)
        schema = with_new_fields(declared, settings, record)
        return cls(msgspec.structs.replace(schema, words={}), schema.fields("number"))


@dataclass(frozen=True)
class Plan:
    settings: StreamSettings  # with the fields, the key and the time all named
    schema: Schema
    stream: str
    shards: int

    @classmethod
    def of(cls, layout: Layout, settings: StreamSettings, stream: str, shards: int) -> "Plan":
        if not 1 <= shards <= MAX_SHARDS:
            raise InputError(f"shards must be from 1 to {MAX_SHARDS:,}")
        schema, fields = with_settings(layout.schema, settings), settings.fields or layout.fields
        texts = listed(schema.fields("text"))
        if not fields:
            raise InputError("there is no numeric field to score" + (f"; these hold text: {texts}" if texts else ""))
        if settings.key_field is None and not schema.evident_key and texts:
            raise InputError(
                f"set key_field to what tells series apart ({texts}), or to an empty list for one series",
                "missing_field",
                field="key_field",
            )
        named = {
            "fields": fields,
            "key_field": settings.key_fields or schema.evident_key,
            "time_field": schema.time_field[0] if len(schema.time_field) == 1 else schema.time_field or None,
        }
        settings = settings.model_copy(update=named)
        plan = cls(settings, with_settings(schema, settings), stream, shards)
        plan.pipeline()  # refuses models that are too large, here and not on an executor
        return plan

    def pipeline(self) -> Pipeline:
        return Pipeline(self.settings, stream=self.stream)

    def fit(self) -> Fit:
        """All that saved state depends on. The layout is that of the release which calls this."""
        defaults = StreamSettings()
        models = defaults.with_models_of(self.settings).model_copy(update={"time_field": self.settings.time_field})
        usual = defaults.model_dump(mode="json")
        chosen = {name: value for name, value in models.model_dump(mode="json").items() if value != usual[name]}
        return chosen | {"stream": self.stream, "shards": self.shards, _LAYOUT: self.pipeline().snapshots.signature}


def require_fit(saved: Fit, now: Fit) -> None:
    def shown(fit: Fit, name: str) -> str:
        return msgspec.json.encode(fit[name]).decode() if name in fit else "the default"

    if changed := [name for name in saved | now if saved.get(name) != now.get(name)]:
        changed = [name for name in changed if name != _LAYOUT] or changed  # the layout follows from the others
        changes = "; ".join(f"{name} was {shown(saved, name)} and is now {shown(now, name)}" for name in changed)
        raise InputError(
            f"the checkpoint does not fit: {changes}. Go back to what it was made with, or use a new checkpoint",
            "checkpoint_mismatch",
        )


def _typical(column: pa.Field) -> Any:
    kind, types = column.type, pa.types
    if types.is_struct(kind):
        return {member.name: _typical(member) for member in kind}
    if types.is_nested(kind) or types.is_binary(kind):
        raise InputError(
            f"column {quoted(column.name)} holds arrays, maps or bytes; select its parts as columns, or drop it",
            "unsupported_type",
            field=column.name,
        )
    if types.is_string(kind):
        return "2026-01-31T10:00:00Z" if names.time_rank(column.name) is not None else "text"
    if types.is_timestamp(kind):
        return datetime(2026, 1, 31, 10, tzinfo=UTC)
    if types.is_date(kind):
        return date(2026, 1, 31)
    if types.is_null(kind):
        return None
    return False if types.is_boolean(kind) else 0.5 if types.is_floating(kind) else 0
