"""What was understood of a file, for standard error."""

from collections import Counter

import click
import numpy as np

from streamdetect.arrays import Ints
from streamdetect.cli.printing import printable
from streamdetect.records.batch import NO_TIME, Batch
from streamdetect.records.schema import Schema
from streamdetect.records.writing.export import iso_time
from streamdetect.settings import StreamSettings
from streamdetect.wording import SHORT_LIST, counted, listed, quoted

_STRAYS_SHOWN = 10
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


class Summary:
    """Counts batches as they pass. Without `in_series` they are a table's, in which keys mean nothing."""

    def __init__(self, settings: StreamSettings, *, in_series: bool = True) -> None:
        self._settings = settings
        self._in_series = in_series
        self._rows = self._untimed = self._strays = 0
        self._present: Counter[str] = Counter()
        self._span: list[int] = []
        self._first_strays: list[str] = []
        self.advice: dict[str, None] = {}  # the pipeline's warnings about the settings, each once

    def add(self, batch: Batch, rows: Ints) -> None:
        self._rows += len(batch)
        finite = np.isfinite(batch.values)
        present = [len(batch)] * len(batch.fields) if finite.all() else finite.sum(axis=0).tolist()
        self._present.update(dict(zip(batch.fields, present, strict=True)))
        times = np.empty(0) if batch.times is None else batch.times[batch.times != NO_TIME]
        self._untimed += len(batch) - len(times)
        if len(times):
            self._span = [min([int(times.min()), *self._span]), max([int(times.max()), *self._span])]
        self._strays += len(batch.strays)
        for stray in batch.strays[: _STRAYS_SHOWN - len(self._first_strays)]:
            where = f"row {rows[stray.row]}, field {quoted(stray.field)}"
            self._first_strays.append(f"{where}: cannot read {quoted(stray.text)}; it counts as missing")

    def show(self, schema: Schema, notes: list[str], **more: str) -> None:
        """`more` adds a line for each of its names."""
        key = self._settings.key_fields or schema.evident_key if self._in_series else ()
        scored = self._settings.fields or tuple(self._present)
        used = {*scored, *key, *schema.time_field}
        missing = {name: self._rows - self._present[name] for name in scored if name in self._present}
        gaps = [f"{name} {count:,}" for name, count in missing.items() if count]
        lines = {
            "read": f"{counted(self._rows, 'row')} of {counted(len(schema.roles), 'field')}",
            "time": self._describe_time(schema),
            "key": listed(key)
            + (", found by itself; see --key-field" if key and not self._settings.key_fields else ""),
            "scored" if self._in_series else "fields": listed(scored) or "no numeric field",
            "unscored" if self._in_series else "other": listed([name for name in schema.roles if name not in used]),
            "missing": f"{counted(sum(missing.values()), 'value')}" + (f": {listed(gaps, SHORT_LIST)}" if gaps else ""),
            **more,
        }
        comma = ["numbers have a decimal comma"] if schema.decimal_mark == "," else []
        unshown = self._strays - len(self._first_strays)
        warnings = self._first_strays + [f"and {counted(unshown, 'value')} more that cannot be read"] * bool(unshown)
        warnings += self.advice
        labelled = [*lines.items(), *(("note", note) for note in comma + notes), *(("warning", w) for w in warnings)]
        for label, text in labelled:
            if text:
                heading = click.style(
                    f"{label:<9}", fg="yellow" if label == "warning" else None, dim=label != "warning"
                )
                click.echo(heading + printable(text), err=True)

    def _describe_time(self, schema: Schema) -> str:
        if not schema.time_field:
            return "none, so rows are taken in order" if self._in_series else ""
        parts = [" and ".join(schema.time_field)]
        if schema.date_order:
            parts.append(_DATE_ORDERS[schema.date_order])
        if self._settings.timezone != "UTC":
            parts.append(f"local to {self._settings.timezone}")
        if self._span:
            parts.append(f"from {iso_time(self._span[0])} to {iso_time(self._span[1])}")
        if self._untimed:
            parts.append(f"missing in {counted(self._untimed, 'row')}")
        return ", ".join(parts)
