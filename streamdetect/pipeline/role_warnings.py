"""Warnings about text fields whose role was inferred, once later records show that it may be the wrong one."""

from streamdetect.records.batch import Batch
from streamdetect.records.columns import is_missing
from streamdetect.records.schema import names
from streamdetect.records.values.numbers import is_number
from streamdetect.settings import StreamSettings
from streamdetect.wording import quoted

_CONVINCING = 8  # different numbers in a row; a code may be all digits by chance


class RoleWarnings:
    def __init__(self, settings: StreamSettings) -> None:
        self._settings = settings
        self._suspicions: dict[str, tuple[bool, bool]] = {}  # by field: whether it may be a key, or numeric
        self._series: dict[str, set[str]] = {}  # by field, up to two of its values
        self._numbers: dict[str, set[str]] = {}  # by field, the latest values if they are all numbers

    def about(self, batch: Batch) -> list[str]:
        warnings = []
        for name, text in batch.texts.items():
            if name in batch.evident_key:
                continue
            may_be_key, may_be_numeric = self._suspicions.get(name) or self._suspect(name)
            if may_be_key and self._has_several(name, text.labels):
                warnings.append(
                    f"records with different values of {quoted(name)} are scored as one series; "
                    "name it in key_field to give each its own models, or set key_field to keep it so"
                )
            elif may_be_numeric and self._has_numbers(name, text.labels):
                warnings.append(
                    f"field {quoted(name)} began as text, so its numbers are not scored; "
                    "set fields to those that should be"
                )
        return warnings

    def _suspect(self, name: str) -> tuple[bool, bool]:
        settings = self._settings
        is_free = name not in (*settings.key_fields, settings.sensor_field)
        self._suspicions[name] = (
            is_free and settings.key_field is None and names.is_series(name),
            is_free and not settings.fields and names.may_be_measured(name),
        )
        return self._suspicions[name]

    def _has_several(self, name: str, labels: list[str]) -> bool:
        seen = self._series.setdefault(name, set())
        if len(seen) < 2:
            seen.update(labels[:2])
        return len(seen) > 1

    def _has_numbers(self, name: str, labels: list[str]) -> bool:
        for label in labels[-_CONVINCING:]:
            if label[-1:].isdigit() and not label[0].isalpha() and is_number(label):
                if len(seen := self._numbers.setdefault(name, set())) < _CONVINCING:
                    seen.add(label)
            elif name in self._numbers and not is_missing(label):
                del self._numbers[name]
        return len(self._numbers.get(name, ())) >= _CONVINCING
