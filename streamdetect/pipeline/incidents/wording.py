"""The parts of an alert that people read."""

import math
from collections.abc import Sequence

import numpy as np

from streamdetect.alerts import AlertField, Kind, State
from streamdetect.arrays import Array, Floats

_MOST_FIELDS = 10
_LEAST_SHARE = 0.02
_DUST = 1e-13  # of the largest figure in a sentence: what rounding leaves of an expectation of 0


def finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def responsible_fields(names: Sequence[str], values: Floats, bands: Array) -> list[AlertField]:
    """The fields with a part in the blame, largest first."""
    weights = np.nan_to_num(bands["share"][: len(names)], posinf=1e300).clip(0).tolist()
    total = math.fsum(weights)
    ranked = sorted((field for field, weight in enumerate(weights) if weight), key=lambda field: -weights[field])
    return [
        AlertField(
            name=names[field],
            value=finite(values[field]),
            expected=finite(bands[field].expected),
            low=finite(bands[field].low),
            high=finite(bands[field].high),
            share=weights[field] / total,
        )
        for rank, field in enumerate(ranked[:_MOST_FIELDS])
        if rank == 0 or weights[field] >= _LEAST_SHARE * total
    ]


def sentence(state: State, kind: Kind, fields: list[AlertField], manner: str = "") -> str:
    if state == "resolved":
        return _ending(kind, fields)
    if not fields:
        return "the records have changed their pattern" if kind == "change" else "this record is unlike the others"
    first = fields[0]
    name, (value, expectation) = first["name"], _figures(first)
    if kind == "stuck":
        return f"{name} is stuck at {value}"
    if kind == "invalid":
        return f"{name} is {value}, outside its valid range ({expectation})"
    expected = f", expected {expectation}" if expectation else ""
    if manner:
        said = f"{name} {manner}"
    elif kind == "change" and first["value"] is not None and first["expected"] is not None:
        now, before = _figures(first | {"low": first["expected"], "high": first["expected"]})
        said = f"{name} has {'risen' if first['value'] > first['expected'] else 'fallen'} to {now}, from about {before}"
    elif kind == "change":
        said = f"{name} has changed: it is {value}{expected}"
    elif _is_inside_band(first):
        said = f"{name} is {value}, within its usual range ({expectation}) but in an unusual pattern"
    else:
        said = f"{name} is {value}{expected or ', which is unusual'}"
    others = [field["name"] for field in fields[1:4] if field["share"] >= first["share"] / 2]
    return f"{said}; also {', '.join(others)}" if others else said


def duration_in_words(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size or (seconds == size and unit != "days"):
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def _ending(kind: Kind, fields: list[AlertField]) -> str:
    subject = fields[0]["name"] if fields else "the stream"
    if kind == "invalid":
        return "values are valid again"
    if kind == "stuck":
        return f"{subject} is no longer reported as stuck"
    if kind == "change":
        return f"{subject} has settled"
    return f"{subject} is back to normal" + (f" after reaching {_figures(fields[0])[0]}" if fields else "")


def _is_inside_band(field: AlertField) -> bool:
    low, value, high = field["low"], field["value"], field["high"]
    return low is not None and value is not None and high is not None and low <= value <= high


def _figures(field: AlertField) -> tuple[str, str]:
    """The value and what was expected, with as many digits as it takes to tell them apart."""
    numbers = [field["value"], field["low"], field["high"], field["expected"]]
    dust = _DUST * max((abs(number) for number in numbers if number is not None), default=0.0)
    numbers[1:] = [0.0 if number and abs(number) < dust else number for number in numbers[1:]]
    bounds = [number for number in numbers[:3] if number is not None]
    digits = next((d for d in range(3, 12) if len({_rounded(number, d) for number in bounds}) == len(set(bounds))), 12)
    value, low, high, expected = (None if number is None else _rounded(number, digits) for number in numbers)
    if low and high:
        expectation = low if low == high else f"{low} to {high}"
    else:
        expectation = (
            f"at least {low}" if low else f"at most {high}" if high else f"about {expected}" if expected else ""
        )
    return value or "missing", expectation


def _rounded(number: float, digits: int) -> str:
    return f"{number:,.0f}" if 10**digits <= abs(number) + 0.5 < 1e12 else f"{number:,.{digits}g}"
