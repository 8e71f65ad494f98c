"""The way into every method: choose rows and fields, run it, and wrap what it finds."""

from collections.abc import Callable
from datetime import UTC, tzinfo
from importlib import import_module
from typing import Any

import numpy as np

from streamdetect.analysis.filters import Filter
from streamdetect.analysis.ranking import Ranking
from streamdetect.analysis.selection import default_method, naming_fields, select, with_chosen_numbers
from streamdetect.analysis.table import Table, Verdict
from streamdetect.arrays import Ints
from streamdetect.errors import InputError
from streamdetect.limits import MAX_TABLE_FIELDS
from streamdetect.records.assembly import assemble, learn
from streamdetect.records.batch import Batch
from streamdetect.records.columns import Room
from streamdetect.records.formats import frames
from streamdetect.records.schema import Schema
from streamdetect.records.schema.roles import with_settings
from streamdetect.settings import StreamSettings
from streamdetect.settings.analysis import METHODS_OF, AnalysisOptions, Method

_MANY_FLAGGED = 0.25


def outliers(
    table: Any, method: Method | None = None, *, reference: Any = None, settings: Any = None, **options: Any
) -> Ranking:
    """Rank the rows of a NumPy array, a pandas or polars frame, an Arrow table or a list of dicts.

    `reference` is a second table, of normal rows, for `ocsvm` and `molic`. `settings` are a stream's, of which
    those about reading apply, such as `time_field` and `timezone`. The other options are those of `AnalysisOptions`.
    """
    chosen = AnalysisOptions.read({"method": method, **options})
    reading = StreamSettings.read(settings or {})
    normal = None if reference is None else _decoded(reference, reading)
    return analyse(_decoded(table, reading), chosen, normal, reading.zone)


def analyse(batch: Batch, options: AnalysisOptions, reference: Batch | None = None, zone: tzinfo = UTC) -> Ranking:
    """Rank the rows of a batch. `zone` is that of `since` and `until` when they have none."""
    if reference is not None or options.reference_where:
        reference, _ = Filter(options.reference_where).apply(batch if reference is None else reference, "reference")
    return rank_filtered(*Filter.of(options, zone).apply(batch, "table"), reference, options)


def rank_filtered(batch: Batch, places: Ints, reference: Batch | None, options: AnalysisOptions) -> Ranking:
    """Rank rows that have passed the filters already. `places` has where each was before, from 0."""
    batch = with_chosen_numbers(batch, options)
    if reference is not None:
        reference = with_chosen_numbers(reference, options)
    names = naming_fields(batch, options)
    method = options.method or default_method(batch, reference, options)
    _check_options(method, options, reference is not None)
    table = select(batch, places, reference, method, options)
    rank: Callable[[Table, AnalysisOptions], Verdict] = import_module(f"{__package__}.{method}").rank
    verdict = rank(table, options)

    threshold = verdict.threshold if options.threshold is None else options.threshold
    own_flags = options.threshold is None and verdict.outlier is not None
    outlier = np.asarray(verdict.outlier) if own_flags else verdict.score > threshold
    if reference is None and len(outlier) >= 100 and outlier.mean() > _MANY_FLAGGED:
        table.notes.append(
            f"{outlier.mean():.0%} of the rows are flagged, so they may be of several kinds. "
            "Filter to one kind, or try lof."
        )
    return Ranking(method, table, verdict, threshold, outlier, batch, places, names)


def _decoded(table: Any, settings: StreamSettings) -> Batch:
    """Unlike a stream's batch, this may be very wide, and keeps the table's order of columns."""
    columns = frames.to_columns(table, settings.fields, Room(MAX_TABLE_FIELDS))
    schema = learn(with_settings(Schema(), settings), settings, columns, MAX_TABLE_FIELDS)
    batch, _ = assemble(schema, settings, columns, keep_bad_times=True)
    fields = tuple(name for name in columns.named if schema.roles.get(name) == "number")
    texts = {name: batch.texts[name] for name in columns.named if name in batch.texts}
    key = settings.key_fields or batch.evident_key
    return Batch(fields, batch.columns(fields), batch.times, texts, batch.strays, key)


def _check_options(method: Method, options: AnalysisOptions, has_reference: bool) -> None:
    if has_reference and method not in METHODS_OF["reference_where"]:
        raise InputError(f"{method} ranks a table against itself; only ocsvm and molic take a reference")
    if method == "ocsvm" and not has_reference:
        raise InputError("ocsvm needs a reference: normal rows to learn from", field="reference")
    for name, methods in METHODS_OF.items():
        if method not in methods and getattr(options, name) != AnalysisOptions.model_fields[name].default:
            message = f"{name} is an option of {', '.join(methods)}, not of {method}"
            raise InputError(message, "invalid_settings", field=name)
