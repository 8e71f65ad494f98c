"""From a batch to the rows and fields that a method analyses."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo

import numpy as np

from streamdetect.analysis.table import Table, counted, listed
from streamdetect.arrays import Bools, Floats, Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import NO_TEXT, NO_TIME, Batch, Text, concatenate
from streamdetect.settings.analysis import AnalysisOptions, Condition, Method, condition
from streamdetect.settings.base import microseconds

_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LARGEST = 1e100  # so that squares stay finite
_MOST_CODES = 10  # a numeric field with so few whole values may be a coded category
_MOST_CATEGORIES = 30  # molic cuts a numeric field with more values than this into ranges
_RANGES = 5
_NOVEL_WORDS = ("1", "true", "yes", "novel", "anomaly", "outlier")


def value_at(batch: Batch, name: str, row: int) -> float | str | None:
    if name in batch.texts:
        return batch.texts[name].at(row)
    value = float(batch.values[row, batch.fields.index(name)])
    return value if math.isfinite(value) else None


def with_chosen_numbers(batch: Batch, options: AnalysisOptions) -> Batch:
    """A field named like an identifier or a label is read as text. If it is chosen and holds numbers, it is numeric."""
    numbers = {}
    for name in () if options.method == "molic" else options.fields or ():
        if text := batch.texts.get(name):
            with suppress(ValueError):
                numbers[name] = np.array([*text.labels, "nan"], dtype=float)[text.codes]
    if not numbers:
        return batch
    texts = {name: text for name, text in batch.texts.items() if name not in numbers}
    values = np.column_stack([batch.values, *numbers.values()])
    return replace(batch, fields=(*batch.fields, *numbers), values=values, texts=texts)


def matching_rows(
    batch: Batch, where: Sequence[str], since: datetime | None = None, until: datetime | None = None, zone: tzinfo = UTC
) -> Ints:
    """The rows that pass every filter. Several `=` on one field are alternatives."""
    if not len(batch):
        raise InputError("there are no rows to analyse")
    keep = np.ones(len(batch), dtype=bool)
    alternatives: dict[str, list[Bools]] = defaultdict(list)
    for test in map(condition, where):
        if test.operator == "=":
            alternatives[test.field].append(_passes(batch, test))
        else:
            keep &= _passes(batch, test)
    for matches in alternatives.values():
        keep &= np.any(matches, axis=0)
    for time, compare in ((since, operator.ge), (until, operator.lt)):
        if time is not None:
            if batch.times is None:
                raise InputError("since and until need a time field, and these rows have none")
            since_1970 = time.replace(tzinfo=time.tzinfo or zone) - datetime.fromtimestamp(0, UTC)
            keep &= compare(batch.times, microseconds(since_1970)) & (batch.times != NO_TIME)
    if not keep.any():
        raise InputError(f"none of the {len(batch):,} rows passes the filters")
    return np.flatnonzero(keep)


def naming_fields(batch: Batch, options: AnalysisOptions) -> tuple[str, ...]:
    if options.name_field:
        _check_known(batch, [options.name_field])
        return (options.name_field,)
    identifiers = [name for name, text in batch.texts.items() if _is_identifier(text)]
    return tuple(identifiers[:1]) or tuple(name for name in batch.evident_key if name in batch.texts)


def default_method(batch: Batch, options: AnalysisOptions, has_reference: bool) -> Method:
    wanted = _wanted(batch, options)
    numeric = [name for name in wanted if name not in batch.texts]
    chose_text = options.fields is not None and len(numeric) < len(wanted)
    # Few rows have few values whatever they measure.
    coded = len(wanted) > 1 and len(batch) >= 100 and all(_is_coded(_numbers(batch, name)) for name in numeric)
    if not options.label and (not numeric or chose_text or coded or options.groups):
        return "molic"
    return "ocsvm" if has_reference else "mve"


def select(batch: Batch, rows: Ints, reference: Batch | None, method: Method, options: AnalysisOptions) -> Table:
    notes: list[str] = []
    fields = _suitable(batch, reference, method, options, notes)
    known = np.arange(0) if reference is None else matching_rows(reference, options.reference_where)
    novel = None
    if options.label and reference is not None:
        rows, novel, known = _labelled(batch, rows, reference, known, options, notes)
    if method == "molic":
        both = batch if reference is None else concatenate([batch, reference])
        codes = _categories(both, np.append(rows, known + len(batch)), fields, notes)
        return Table(fields, codes[: len(rows)], rows, codes[len(rows) :], notes=notes)

    values = _finite(batch, rows, fields)
    normal = values[:0] if reference is None else _finite(reference, known, fields)
    empty = np.isnan(values).all(axis=0) | (np.isnan(normal).all(axis=0) & (reference is not None))
    if empty.all():
        raise InputError(f"there are no values in {listed(fields)}")
    if empty.any():
        notes.append(f"Left out, having no values: {listed(np.array(fields)[empty].tolist())}.")
        fields, values, normal = tuple(np.array(fields)[~empty].tolist()), values[:, ~empty], normal[:, ~empty]
    if strays := [stray for stray in batch.strays if stray.field in fields]:
        first = f"{strays[0].text!r} in {strays[0].field}, row {strays[0].row + 1}"
        notes.append(f"{counted(len(strays), 'value')} could not be read and counted as missing, such as {first}.")
    present = ~np.isnan(values).all(axis=1)
    if not present.all():
        notes.append(f"Left out {counted(int((~present).sum()), 'row')} with no values.")
        values, rows, novel = values[present], rows[present], None if novel is None else novel[present]
    return Table(fields, values, rows, normal[~np.isnan(normal).all(axis=1)], novel, notes)


def _passes(batch: Batch, test: Condition) -> Bools:
    _check_known(batch, [test.field])
    if test.operator == "!=":
        return ~_passes(batch, test._replace(operator="="))
    if text := batch.texts.get(test.field):
        if test.operator != "=":
            raise InputError(f"{test.field} holds text, so filter it with = or !=", field=test.field)
        return np.array([label == test.value for label in [*text.labels, ""]])[text.codes]
    try:
        number = float({"true": "1", "false": "0"}.get(test.value.lower(), test.value))
    except ValueError:
        raise InputError(f"{test.field} holds numbers, and {test.value!r} is not one", field=test.field) from None
    return np.asarray(_COMPARISONS[test.operator](_numbers(batch, test.field), number))


def _check_known(batch: Batch, names: Sequence[str], holder: str = "table") -> None:
    known = dict.fromkeys([*batch.fields, *batch.texts])
    for name in names:
        if name not in known:
            raise InputError(f"the {holder} has no field {name!r}; it has {listed(list(known), 20)}", field=name)


def _wanted(batch: Batch, options: AnalysisOptions) -> list[str]:
    grouped = [name for group in options.groups for name in group]
    chosen = list(dict.fromkeys([*(options.fields or ()), *grouped]))
    _check_known(batch, [*chosen, *(options.exclude or ())])
    unwanted = {options.label, *(options.exclude or ())}
    if not chosen:
        tests = map(condition, options.where + options.reference_where)
        unwanted |= {options.name_field, *(test.field for test in tests if test.operator == "=")}
        chosen = [*batch.fields, *(name for name, text in batch.texts.items() if not _is_identifier(text))]
    if wanted := [name for name in chosen if name not in unwanted]:
        return wanted
    raise InputError("there is no field to analyse: each is excluded, or is text that only names its row")


def _suitable(
    batch: Batch, reference: Batch | None, method: Method, options: AnalysisOptions, notes: list[str]
) -> tuple[str, ...]:
    fields = _wanted(batch, options)
    if method != "molic" and (texts := [name for name in fields if name in batch.texts]):
        if options.fields or len(texts) == len(fields):
            raise InputError(f"{method} needs numbers, and {texts[0]} holds text; molic takes text", field=texts[0])
        notes.append(f"Left out, being text: {listed(texts)}.")
        fields = [name for name in fields if name not in batch.texts]
    if reference is None:
        return tuple(fields)
    _check_known(reference, options.fields or (), "reference")
    numeric = set(reference.fields)
    shared = dict.fromkeys(name for name in fields if name in (reference.texts if name in batch.texts else numeric))
    if not shared:
        raise InputError(f"the reference has none of the fields {listed(fields)}; fields are matched by name")
    if lacking := [name for name in fields if name not in shared]:
        notes.append(f"Left out, as the reference has no such field: {listed(lacking)}.")
    return tuple(shared)


def _labelled(
    batch: Batch, rows: Ints, reference: Batch, known: Ints, options: AnalysisOptions, notes: list[str]
) -> tuple[Ints, Bools, Ints]:
    """The rows that have a label, which of them are novel, and the reference rows that are not."""
    label = str(options.label)
    _check_known(batch, [label])
    classes = _words(batch, label)[rows]
    if (unlabelled := classes == "").any():
        notes.append(f"Left out {counted(int(unlabelled.sum()), 'row')} with no {label}.")
        rows, classes = rows[~unlabelled], classes[~unlabelled]
    if label not in reference.texts and label not in reference.fields:
        novel = np.isin(classes, options.novel) if options.novel else np.isin(np.char.lower(classes), _NOVEL_WORDS)
    else:
        seen = _words(reference, label)[known]
        novel = np.isin(classes, options.novel) if options.novel else ~np.isin(classes, seen)
        known = known[~np.isin(seen, options.novel or ())]
    if novel.all() or not novel.any():
        found = listed(np.unique(classes).tolist())
        raise InputError(f"the sweep needs normal and novel rows; use novel to say which {label} is novel: {found}")
    return rows, novel, known


def _words(batch: Batch, name: str) -> np.typing.NDArray[np.str_]:
    if text := batch.texts.get(name):
        return np.array([*text.labels, ""])[text.codes]
    numbers, codes = np.unique(_numbers(batch, name), return_inverse=True)
    return np.array(["" if math.isnan(number) else f"{number:.15g}" for number in numbers])[codes]


def _numbers(batch: Batch, name: str) -> Floats:
    return batch.values[:, batch.fields.index(name)]


def _finite(batch: Batch, rows: Ints, fields: tuple[str, ...]) -> Floats:
    values = batch.columns(fields)[rows]
    values[np.isinf(values)] = np.nan
    return np.clip(values, -_LARGEST, _LARGEST, out=values)


def _is_identifier(text: Text) -> bool:
    return len(text.labels) > max(2, 0.9 * np.count_nonzero(text.codes != NO_TEXT))


def _is_coded(numbers: Floats) -> bool:
    distinct = np.unique(numbers[np.isfinite(numbers)])
    # Codes are small, so a 300 among the values 1 to 5 makes the field a measurement.
    return bool((distinct % 1 == 0).all() and (not len(distinct) or np.ptp(distinct) < _MOST_CODES))


def _categories(batch: Batch, rows: Ints, fields: tuple[str, ...], notes: list[str]) -> Floats:
    """Each field's values numbered from 0, with missing as one more value."""
    codes = np.empty((len(rows), len(fields)), order="F")
    cut, gaps = [], []
    for column, name in enumerate(fields):
        if text := batch.texts.get(name):
            values = np.where(text.codes[rows] == NO_TEXT, np.nan, text.codes[rows])
        else:
            values = _numbers(batch, name)[rows]
            values[np.isinf(values)] = np.nan
            if len(np.unique(values)) > _MOST_CATEGORIES:
                cut.append(name)
                edges = np.nanquantile(values, np.arange(1, _RANGES) / _RANGES, method="lower")
                values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        if np.isnan(values).any():
            gaps.append(name)
        codes[:, column] = np.unique(values, return_inverse=True)[1]
    if cut:
        notes.append(f"Cut into {_RANGES} ranges of equal counts: {listed(cut)}.")
    if gaps:
        notes.append(f"A missing value counts as a category of its own in {listed(gaps)}.")
    return codes
