"""Deciding what each new field is: a measurement, text, the time or a key.

Names and first values decide wherever they can, so that the split into requests makes no difference.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Ints
from streamdetect.records.columns import Columns, check_name, distinct, first_values
from streamdetect.records.schema import Role, Schema, names, words
from streamdetect.records.values import dates
from streamdetect.records.values.numbers import is_number, read_number
from streamdetect.settings import StreamSettings
from streamdetect.settings.detectors import SmartSifterOptions

_SAMPLE = 32  # values of a field
_KEY_SAMPLE = 20_000  # records
_SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119
_EPOCH_SECONDS = (6e8, 4.2e9)  # 1989 to 2103

Samples = dict[str, list[Any]]


def with_settings(schema: Schema, settings: StreamSettings) -> Schema:
    """The schema, overruled wherever the settings speak."""
    declared = _declared_roles(settings)
    time_field = _declared_time(settings) or (() if declared.keys() & schema.time_field else schema.time_field)
    roles = {name: declared.get(name, role) for name, role in schema.roles.items()}
    roles = {name: role for name, role in roles.items() if role != "time" or name in time_field}
    return replace(
        schema,
        roles=roles,
        words={name: history for name, history in schema.words.items() if _may_turn_numeric(name, settings)},
        time_field=time_field,
        date_order=settings.date_order or schema.date_order,
        decimal_mark=settings.decimal_mark or schema.decimal_mark,
        evident_key=tuple(name for name in schema.evident_key if roles[name] == "text" and settings.key_field is None),
    )


def _declared_time(settings: StreamSettings) -> tuple[str, ...]:
    return (settings.time_field,) if isinstance(settings.time_field, str) else settings.time_field or ()


def _declared_roles(settings: StreamSettings) -> dict[str, Role]:
    roles: dict[str, Role] = dict.fromkeys(settings.fields or (), "number")
    roles |= dict.fromkeys(settings.key_fields, "text")
    roles |= dict.fromkeys(_declared_time(settings), "time")
    return roles


def with_new_fields(schema: Schema, settings: StreamSettings, columns: Columns) -> Schema:
    """The schema with a role for each field that has its first value in `columns`, or its first number."""
    samples: Samples = {}
    for name, column in columns.named.items():
        if name not in schema.roles:
            check_name(name)
            samples[name] = first_values(column, _SAMPLE)
    learnt = _with_roles(schema, settings, columns, samples) if samples else schema
    learnt = _with_words(learnt, columns) if learnt.words else learnt
    if learnt is schema or settings.key_field is not None or schema.evident_key:
        return learnt
    numbers = [name for name in learnt.fields("number") if name in columns.named]
    # Records that measure nothing that the earlier ones did are the first of their kind, as after a test message.
    if not numbers or any(schema.roles.get(name) == "number" for name in numbers):
        return learnt
    texts = [name for name in learnt.fields("text") if name in samples or not schema.fields("number")]
    key = _find_key(learnt, columns, texts, len(numbers)) if columns.evident_key is None else columns.evident_key
    key = tuple(name for name in key if name in texts)
    return replace(learnt, evident_key=key, words={n: history for n, history in learnt.words.items() if n not in key})


def _with_roles(schema: Schema, settings: StreamSettings, columns: Columns, samples: Samples) -> Schema:
    declared = columns.roles | _declared_roles(settings)
    roles = {name: declared[name] for name in samples if name in declared}
    open_samples = {name: values for name, values in samples.items() if values and name not in roles}

    time_field = schema.time_field or tuple(name for name in roles if roles[name] == "time")[:1]
    time_field = time_field or _find_time_field(open_samples)
    roles = {name: "text" if role == "time" else role for name, role in roles.items()}
    roles |= {name: _role(name, values) for name, values in open_samples.items()}
    roles |= {name: "time" for name in time_field if name in samples}
    if not any(schema.roles.get(name) == "number" for name in columns.named) and (open_samples or not schema.roles):
        # The key is about to be looked for, and a field may be part of it although these records have no value.
        roles |= {name: "text" for name in samples if name not in roles and names.is_series(name)}
    labels = [name for name, values in open_samples.items() if roles[name] == "number" and _is_label(name, values)]
    if len(labels) < [*schema.roles.values(), *roles.values()].count("number"):
        roles |= dict.fromkeys(labels, "text")

    undecided = {name: "" for name, role in roles.items() if role == "text" and _may_turn_numeric(name, settings)}
    learnt = replace(schema, roles=schema.roles | roles, words=schema.words | undecided, time_field=time_field)
    if time_field and samples.get(time_field[0]) and _is_spreadsheet_day(samples[time_field[0]][0]):
        learnt = replace(learnt, time_numbers="spreadsheet")
    return learnt


def _with_words(schema: Schema, columns: Columns) -> Schema:
    """A field that has held only a few words turns numeric at its first number, or settles as text."""
    roles, histories = dict(schema.roles), dict(schema.words)
    for name in schema.words.keys() & columns.named.keys():
        match words.follow(histories.pop(name), columns.named[name]):
            case str(history):
                histories[name] = history
            case int(row) if columns.roles.get(name) != "text":
                roles[name] = _role(name, first_values(columns.named[name][row:], _SAMPLE))
    return schema if histories == schema.words else replace(schema, roles=roles, words=histories)


def _may_turn_numeric(name: str, settings: StreamSettings) -> bool:
    named = {*_declared_roles(settings), settings.sensor_field}
    named.update(*(each.categorical or () for each in settings.detectors if isinstance(each, SmartSifterOptions)))
    return not settings.fields and name not in named and names.may_be_measured(name)


def _mostly(test: Any, values: list[Any]) -> bool:
    return 2 * sum(map(test, values)) >= len(values)


def _role(name: str, values: list[Any]) -> Role:
    if names.is_identifier(name) and not _has_fractions(values):
        return "text"
    others = {str(value) for value in values if not is_number(value)}
    # A sensor that said "offline" for its first hour is still a sensor.
    return "number" if _mostly(is_number, values) or (len(others) == 1 and any(map(is_number, values))) else "text"


def _has_fractions(values: list[Any]) -> bool:
    return any(_number(value) % 1 > 0 for value in values)


def _number(value: Any) -> float:
    number = read_number(value, ".")
    number = read_number(value, ",") if number is None else number
    return np.nan if number is None else number


def _is_label(name: str, values: list[Any]) -> bool:
    return names.is_label(name) and not _has_fractions(values)


def _is_spreadsheet_day(value: Any) -> bool:
    return _SPREADSHEET_DAYS[0] < _number(value) < _SPREADSHEET_DAYS[1]


def _find_time_field(samples: Samples) -> tuple[str, ...]:
    def preference(name: str) -> tuple[float, bool, str]:
        rank = names.time_rank(name)
        return np.inf if rank is None else rank, not names.mentions_time(name), name

    dated = [name for name, values in samples.items() if _is_time(name, values)]
    if not dated:
        counting = [name for name, values in samples.items() if _is_elapsed_time(name, values) and len(samples) > 1]
        return tuple(sorted(counting, key=preference)[:1])
    best = min(dated, key=preference)
    clocks = [name for name, values in samples.items() if _mostly(dates.is_clock, values)]
    clocks = [name for name in clocks if names.mentions_time(name) or "duration" not in name.lower()]
    if clocks and all(map(_is_whole_day, samples[best])):
        return best, min(clocks, key=preference)
    return (best,)


def _is_time(name: str, values: list[Any]) -> bool:
    if not _mostly(is_number, values):
        # 1.2.10 is more often a version than a date.
        dotted = isinstance(values[0], str) and values[0].count(".") == 2 and len(values[0]) <= 8
        return _mostly(dates.is_date, values) and (names.mentions_time(name) or not dotted)
    number = next(_number(value) for value in values if is_number(value))
    if names.time_rank(name) is not None and (number > 19e6 or _is_spreadsheet_day(number)):
        return True
    low, high = _EPOCH_SECONDS
    # Only a name that ends like `created_at` will do: `cpu_time` passes through every size.
    moment = name.lower() == "t" or name.lower().endswith(("_at", "timestamp", "_ts", "created", "date"))
    return moment and any(low < number / unit < high for unit in (1, 1e3, 1e6, 1e9))


def _is_elapsed_time(name: str, values: list[Any]) -> bool:
    if names.time_rank(name) is None or not all(map(is_number, values)):
        return False
    steps = [later - earlier for earlier, later in pairwise(map(_number, values))]
    return all(step >= 0 for step in steps) or all(step <= 0 for step in steps)


def _is_whole_day(value: Any) -> bool:
    time = dates.read_text(str(value).strip(), "dmy")
    return time is None or time[0] % dates.DAY == 0


def _find_key(schema: Schema, columns: Columns, candidates: list[str], numbers: int) -> tuple[str, ...]:
    """Fields named like a series, and any other text that tells apart the records of one time."""
    texts = [name for name in candidates if name in columns.named]
    key = [name for name in texts if names.is_series(name)]
    timed = [name for name in schema.time_field if name in columns.named]
    if not timed:
        return tuple(key) if numbers == 1 else ()
    if len(texts) == len(key):
        return tuple(key)
    codes = {name: distinct(columns.named[name][:_KEY_SAMPLE])[0] for name in [*timed, *texts]}
    count = min(columns.length, _KEY_SAMPLE)
    # An identifier of each record tells them apart too, but its values do not recur.
    others = [name for name in texts if name not in key and 2 * _groups([codes[name]]) <= count]
    if _groups([codes[name] for name in timed + key]) > 0.75 * count:
        return tuple(key)
    found = list(key)
    while others and len(found) < len(key) + 3:
        groups = {name: _groups([codes[other] for other in [*timed, *found, name]]) for name in others[:20]}
        best = max(groups, key=groups.__getitem__)
        found.append(best)
        others.remove(best)
        if groups[best] >= 0.98 * count:
            return tuple(sorted(found))
    return tuple(key)


def _groups(codes: list[Ints]) -> int:
    combined = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        combined = np.unique(combined * (column.max() + 1) + column, return_inverse=True)[1]
    return int(combined.max()) + 1
