"""From a batch to the table that a method analyses."""

from dataclasses import replace

import numpy as np

from streamdetect.analysis.columns import as_numbers, as_words, check_known, numeric
from streamdetect.analysis.table import Table
from streamdetect.arrays import Bools, Floats, Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import NO_TEXT, Batch, Text, concatenate
from streamdetect.settings.analysis import AnalysisOptions, Method, condition
from streamdetect.wording import SHORT_LIST, counted, listed

_LARGEST = 1e100  # so that squares stay finite
_MOST_CODES = 10  # a numeric field with so few whole values may be a coded category
_MOST_CATEGORIES = 30  # molic cuts a numeric field with more values than this into ranges
_RANGES = 5
_NOVEL_WORDS = ("1", "true", "yes", "novel", "anomaly", "outlier")


def with_chosen_numbers(batch: Batch, options: AnalysisOptions) -> Batch:
    """The batch with each chosen text field as a numeric one, if it holds only numbers."""
    chosen = [name for name in options.fields or () if name in batch.texts and options.method != "molic"]
    numbers = {name: column for name in chosen if (column := as_numbers(batch, name)) is not None}
    if not numbers:
        return batch
    texts = {name: text for name, text in batch.texts.items() if name not in numbers}
    values = np.column_stack([batch.values, *numbers.values()])
    return replace(batch, fields=(*batch.fields, *numbers), values=values, texts=texts)


def naming_fields(batch: Batch, options: AnalysisOptions) -> tuple[str, ...]:
    if options.name_field:
        check_known(batch, [options.name_field])
        return (options.name_field,)
    identifiers = [name for name, text in batch.texts.items() if _is_identifier(text)]
    return tuple(identifiers[:1]) or tuple(name for name in batch.evident_key if name in batch.texts)


def default_method(batch: Batch, reference: Batch | None, options: AnalysisOptions) -> Method:
    wanted = _wanted(batch, reference, options)
    numbers = [name for name in wanted if name not in batch.texts]
    chose_text = options.fields is not None and len(numbers) < len(wanted)
    known = reference if reference is not None and set(numbers) <= set(reference.fields) else batch
    # Few rows have few values whatever they measure.
    coded = len(wanted) > 1 and len(known) >= 100 and all(_is_coded(numeric(known, name)) for name in numbers)
    if not options.label and (not numbers or chose_text or coded or options.groups):
        return "molic"
    return "mve" if reference is None else "ocsvm"


def select(batch: Batch, places: Ints, reference: Batch | None, method: Method, options: AnalysisOptions) -> Table:
    """`places` has where each row was before filtering, for the notes."""
    notes: list[str] = []
    fields = _suitable(batch, reference, method, options, notes)
    rows, known = np.arange(len(batch)), np.arange(0 if reference is None else len(reference))
    novel = None
    if options.label and reference is not None:
        rows, novel, known = _labelled(batch, reference, options, notes)
    if method == "molic":
        both = batch if reference is None else concatenate([batch, reference])
        codes = _categories(both, np.append(rows, known + len(batch)), fields, notes)
        return Table(fields, codes[: len(rows)], rows, codes[len(rows) :], notes=notes)

    values = _finite(batch, rows, fields)
    normal = values[:0] if reference is None else _finite(reference, known, fields)
    empty = np.isnan(values).all(axis=0) | (np.isnan(normal).all(axis=0) & (reference is not None))
    if empty.all():
        raise InputError(f"there are no values in {listed(fields, SHORT_LIST)}")
    if empty.any():
        notes.append(f"Left out, having no values: {listed(np.array(fields)[empty].tolist(), SHORT_LIST)}.")
        fields, values, normal = tuple(np.array(fields)[~empty].tolist()), values[:, ~empty], normal[:, ~empty]
    if strays := [stray for stray in batch.strays if stray.field in fields]:
        first = f"{strays[0].text!r} in {strays[0].field}, row {places[strays[0].row] + 1}"
        notes.append(f"{counted(len(strays), 'value')} could not be read and counted as missing, such as {first}.")
    present = ~np.isnan(values).all(axis=1)
    if not present.all():
        notes.append(f"Left out {counted(int((~present).sum()), 'row')} with no values.")
        values, rows, novel = values[present], rows[present], None if novel is None else novel[present]
    return Table(fields, values, rows, normal[~np.isnan(normal).all(axis=1)], novel, notes)


def _wanted(batch: Batch, reference: Batch | None, options: AnalysisOptions) -> list[str]:
    grouped = [name for group in options.groups for name in group]
    chosen = list(dict.fromkeys([*(options.fields or ()), *grouped]))
    check_known(batch, [*chosen, *(options.exclude or ())])
    unwanted = {options.label, *(options.exclude or ())}
    if not chosen:
        tests = map(condition, options.where + options.reference_where)
        unwanted |= {options.name_field, *(test.field for test in tests if test.operator == "=")}
        # A few new rows may well differ in a category, so the reference says what is an identifier.
        texts = batch.texts | (reference.texts if reference else {})
        chosen = [*batch.fields, *(name for name in batch.texts if not _is_identifier(texts[name]))]
    if wanted := [name for name in chosen if name not in unwanted]:
        return wanted
    raise InputError("there is no field to analyse: each is excluded, or is text that only names its row")


def _suitable(
    batch: Batch, reference: Batch | None, method: Method, options: AnalysisOptions, notes: list[str]
) -> tuple[str, ...]:
    fields = _wanted(batch, reference, options)
    if method != "molic" and (texts := [name for name in fields if name in batch.texts]):
        if options.fields or len(texts) == len(fields):
            raise InputError(f"{method} needs numbers, and {texts[0]} holds text; molic takes text", field=texts[0])
        notes.append(f"Left out, being text: {listed(texts, SHORT_LIST)}.")
        fields = [name for name in fields if name not in batch.texts]
    if reference is None:
        return tuple(fields)
    check_known(reference, options.fields or (), "reference")
    numbers = set(reference.fields)
    shared = dict.fromkeys(name for name in fields if name in (reference.texts if name in batch.texts else numbers))
    if not shared:
        raise InputError(
            f"the reference has none of the fields {listed(fields, SHORT_LIST)}; fields are matched by name"
        )
    if lacking := [name for name in fields if name not in shared]:
        notes.append(f"Left out, as the reference has no such field: {listed(lacking, SHORT_LIST)}.")
    return tuple(shared)


def _labelled(batch: Batch, reference: Batch, options: AnalysisOptions, notes: list[str]) -> tuple[Ints, Bools, Ints]:
    """The rows that have a label, which of them are novel, and the reference rows that are not."""
    label = str(options.label)
    check_known(batch, [label])
    rows, known = np.arange(len(batch)), np.arange(len(reference))
    classes = as_words(batch, label)
    if (unlabelled := classes == "").any():
        notes.append(f"Left out {counted(int(unlabelled.sum()), 'row')} with no {label}.")
        rows, classes = rows[~unlabelled], classes[~unlabelled]
    if label not in reference.texts and label not in reference.fields:
        novel = np.isin(classes, options.novel) if options.novel else np.isin(np.char.lower(classes), _NOVEL_WORDS)
    else:
        seen = as_words(reference, label)
        novel = np.isin(classes, options.novel) if options.novel else ~np.isin(classes, seen)
        known = known[~np.isin(seen, options.novel or ())]
    if novel.all() or not novel.any():
        found = listed(np.unique(classes).tolist(), SHORT_LIST)
        raise InputError(f"the sweep needs normal and novel rows; use novel to say which {label} is novel: {found}")
    return rows, novel, known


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
            values = numeric(batch, name)[rows]
            values[np.isinf(values)] = np.nan
            if len(np.unique(values)) > _MOST_CATEGORIES:
                cut.append(name)
                edges = np.nanquantile(values, np.arange(1, _RANGES) / _RANGES, method="lower")
                values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
        if np.isnan(values).any():
            gaps.append(name)
        codes[:, column] = np.unique(values, return_inverse=True)[1]
    if cut:
        notes.append(f"Cut into {_RANGES} ranges of equal counts: {listed(cut, SHORT_LIST)}.")
    if gaps:
        notes.append(f"A missing value counts as a category of its own in {listed(gaps, SHORT_LIST)}.")
    return codes
