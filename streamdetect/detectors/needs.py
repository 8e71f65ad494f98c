"""What to tell a user whose records do not suit the detector that they chose."""

from collections.abc import Collection

from streamdetect.settings.detectors import DetectorOptions, MahalanobisOptions, SmartSifterOptions

_RECORDS_PER_FIELD = 2  # with fewer, a covariance is singular or nearly so


def unmet_need(options: DetectorOptions, numbers: Collection[str], texts: Collection[str]) -> str | None:
    """A warning, given the stream's numeric fields that have had a value and its text fields that are not keys."""
    need = _need(options, numbers, texts)
    return need and f"detector {options.label!r} needs {need}"


def _need(options: DetectorOptions, numbers: Collection[str], texts: Collection[str]) -> str | None:
    least = _RECORDS_PER_FIELD * len(numbers)
    if isinstance(options, SmartSifterOptions):
        for name in options.categorical or ():
            if name not in texts and name not in numbers:
                return f"the field {name!r} that `categorical` names, and the records do not have it"
        if not texts and not options.categorical:
            return "a text field, or `categorical` to name a field of codes; for numbers alone, choose `mixture`"
    elif not numbers:
        return "a numeric field, and there has been none" + "; for text alone, choose `smartsifter`" * bool(texts)
    elif isinstance(options, MahalanobisOptions) and options.scope == "sliding" and options.size < least:
        return f"a window of {least:,} or more for {len(numbers):,} fields, and has one of {options.size:,}"
    return None
