"""New settings for a stream that has records: refusing those that look like a slip, unless the user insists."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from streamdetect.errors import InputError
from streamdetect.settings import StreamSettings
from streamdetect.settings.detectors import SmartSifterOptions
from streamdetect.store.catalogue import Definition
from streamdetect.wording import listed, quoted


class Consent(NamedTuple):
    """What the user has said outright."""

    new_fields: bool = False  # the settings may name fields that no record has had yet
    discard_models: bool = False  # a rebuild may lose what was learnt from records that have expired


def check_change(stored: Definition, settings: StreamSettings, consent: Consent) -> None:
    if not consent.new_fields:
        check_names(stored, settings)
    if stored.kept_from and not consent.discard_models and not settings.has_models_of(stored.settings):
        message = (
            f"this change rebuilds the models from the stored records, but the first {stored.kept_from:,} have "
            "expired. What was learnt from those would be lost, and so would a frozen model; to accept that, "
            "add ?discard_models=true"
        )
        raise InputError(message, "would_lose_models", status=409)


def check_names(stored: Definition, settings: StreamSettings) -> None:
    """A field that no record has had may be yet to come, unless nothing works without it or it is close to another."""
    if not (known := stored.schema.roles):
        return
    named = list(_named_fields(settings))
    taken = {name for _, name in _named_fields(stored.settings)}
    for setting, name in named:
        if name in known or name in taken:
            continue
        beside = {other for its_setting, other in named if its_setting == setting}
        others = {other.casefold(): other for other in known if other not in beside}
        nearest = [others[match] for match in get_close_matches(name.casefold(), others, 1)]
        if nearest or setting in ("key_field", "time_field") or (setting == "fields" and beside.isdisjoint(known)):
            hint = f"did you mean {quoted(nearest[0])}?" if nearest else f"the fields are {listed(sorted(known))}."
            message = (
                f"{setting}: no record has had a field {quoted(name)}; {hint} If it is to come, add ?new_fields=true"
            )
            raise InputError(message, "unknown_field", field=setting)


def _named_fields(settings: StreamSettings) -> Iterator[tuple[str, str]]:
    """Each setting that names a field of the records, with that name."""
    times = (settings.time_field,) if isinstance(settings.time_field, str) else settings.time_field or ()
    yield from (("time_field", name) for name in times)
    yield from (("key_field", name) for name in settings.key_fields)
    if settings.align and settings.align.sensor_field:  # every other name is then a sensor's, which is a value
        yield from (("align", settings.align.sensor_field), ("align", settings.align.value_field))
        return
    yield from (("fields", name) for name in settings.fields or ())
    if settings.active_when and settings.active_when.field:
        yield "active_when", settings.active_when.field
    for options in settings.detectors:
        if isinstance(options, SmartSifterOptions):
            yield from (("detectors", name) for name in options.categorical or ())
    for rules in () if settings.interval else (settings, *settings.overrides):  # under `interval`, they name measures
        for setting in ("direction", "min_deviation", "valid_range"):
            if isinstance(by_field := getattr(rules, setting), dict):
                yield from ((setting, name) for name in by_field)
