"""Compiled readers of one JSON value at a position in a text that ends in `PADDING`.

Each returns the position after the value, or `UNUSUAL` for anything that it cannot be sure to read as Python would.
"""

from fractions import Fraction

import numpy as np

from streamdetect.arrays import Ints
from streamdetect.kernels import helper
from streamdetect.records.values.dates import DAY, HOUR, MINUTE, SECOND
from streamdetect.records.values.epoch import MICROSECONDS_FROM, NANOSECONDS_FROM, PLAIN_RANGES

UNUSUAL = -1
PADDING = bytes(32)  # stops every loop, and is longer than any look ahead
QUOTE, DOT = b'".'

# NumPy's integers, since numba compiles a helper again for each Python constant that it is passed.
NIL, _BACKSLASH, _MINUS, _PLUS, _COLON, _SPACE, _ZERO, _E, _T, _Z = np.array(list(b"\0\\-+: 0eTZ"))
_LOWER_CASE = 32
_MULTIPLIED_RANGES = PLAIN_RANGES[:2]  # seconds and milliseconds
_MOST_POWER = 250
_TENS = [Fraction(10) ** power for power in range(-_MOST_POWER, _MOST_POWER + 1)]
_POWERS = np.array([(float(ten), float(ten - Fraction(float(ten)))) for ten in _TENS])  # each as a sum of two floats
_MONTH_STARTS = np.arange("1900-01", "2300-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
NULL, TRUE, FALSE, NAN = (np.array(list(word)) for word in (b"null", b"true", b"false", b"NaN"))


@helper
def byte(text: bytes, at: int) -> int:
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]  # unsigned, so not tested for a negative index


@helper
def spells(text: bytes, at: int, word: Ints) -> bool:
    length = 0
    while length < len(word) and byte(text, at + length) == word[length]:
        length += 1
    return length == len(word)


@helper
def _digits(text: bytes, at: int, number: int) -> tuple[int, int]:
    """`number` with the digits at `at` appended, or -1 if that overflows."""
    while _ZERO <= byte(text, at) <= _ZERO + 9:
        number = 10 * number + byte(text, at) - _ZERO if 0 <= number < 9 * 10**17 else -1
        at += 1
    return at, number


@helper
def _halves(number: float) -> tuple[float, float]:
    spread = number * (2.0**27 + 1)
    high = spread - (spread - number)
    return high, number - high


@helper
def _scaled(digits: int, power: int) -> float:
    """The float nearest to digits * 10**power, or NaN if twice the usual precision does not decide it."""
    high = float(digits)
    if digits < 2**53 and -22 <= power <= 0:  # both are exact, so there is one rounding
        return high / _POWERS[_MOST_POWER - power, 0]  # type: ignore[no-any-return]
    ten, ten_low = _POWERS[_MOST_POWER + power, 0], _POWERS[_MOST_POWER + power, 1]
    product: float = high * ten
    (a, b), (c, d) = _halves(high), _halves(ten)
    rest: float = ((a * c - product) + a * d + b * c) + b * d  # Dekker's exact error of the product
    rest += high * ten_low + (digits - int(high)) * ten
    doubt = product * 2.0**-95 if power else 0.0
    return product + rest if product + (rest - doubt) == product + (rest + doubt) else np.nan


@helper
def read_number(text: bytes, at: int) -> tuple[int, float]:
    negative = byte(text, at) == _MINUS
    start = at + negative
    whole_end, digits = _digits(text, start, NIL)
    if whole_end == start or (byte(text, start) == _ZERO and whole_end > start + 1):
        return UNUSUAL, 0.0
    at, power = whole_end, 0
    if byte(text, at) == DOT:
        at, digits = _digits(text, at + 1, digits)
        power = whole_end + 1 - at
        if not power:
            return UNUSUAL, 0.0
    if byte(text, at) | _LOWER_CASE == _E:
        sign = byte(text, at + 1)
        start = at + 1 + (sign == _MINUS or sign == _PLUS)  # noqa: SIM109
        at, exponent = _digits(text, start, NIL)
        if not 0 < at - start < 4:
            return UNUSUAL, 0.0
        power += -exponent if sign == _MINUS else exponent
    if digits < 0 or not -_MOST_POWER <= power <= _MOST_POWER:
        return UNUSUAL, 0.0
    number = _scaled(digits, power)
    signed = negative and (digits > 0 or at > whole_end)  # the integer -0 is 0
    return at if number == number else UNUSUAL, -number if signed else number


@helper
def skip_scalar(text: bytes, at: int) -> int:
    """Only finds the end. Whoever decodes the value checks it."""
    if byte(text, at) != QUOTE:
        start = at
        while 97 <= byte(text, at) | _LOWER_CASE <= 122 or 45 <= byte(text, at) <= 57 or byte(text, at) == _PLUS:
            at += 1
        return at if at > start else UNUSUAL
    at += 1
    while byte(text, at) != QUOTE:
        if byte(text, at) < _SPACE:
            return UNUSUAL
        at += 2 if byte(text, at) == _BACKSLASH else 1
    return at + 1


@helper
def read_epoch(text: bytes, at: int) -> tuple[int, int]:
    """Microseconds from a count of seconds to nanoseconds, in the ranges where the size tells the unit."""
    end, number = read_number(text, at)
    whole_end, whole = _digits(text, at, NIL)
    if end == whole_end and number >= MICROSECONDS_FROM:
        return end, whole // 1000 if whole >= NANOSECONDS_FROM else whole
    for low, high, unit in _MULTIPLIED_RANGES:
        if low <= number < high:
            return end, whole * unit if end == whole_end else int(np.rint(number * unit))
    return UNUSUAL, 0


@helper
def _pair(text: bytes, at: int, before: int) -> int:
    """Two digits that follow the character `before`, or a number too large for any part of a time."""
    tens, ones = byte(text, at) - _ZERO, byte(text, at + 1) - _ZERO
    return 10 * tens + ones if byte(text, at - 1) == before and 0 <= tens <= 9 and 0 <= ones <= 9 else 100


@helper
def read_iso_time(text: bytes, at: int, needs_zone: bool) -> tuple[int, int]:
    """Microseconds from a string like "2026-03-01T10:00:00.5+01:00"."""
    year_end, year = _digits(text, at + 1, NIL)
    month, day = _pair(text, at + 6, _MINUS), _pair(text, at + 9, _MINUS)
    hour = _pair(text, at + 12, _SPACE if byte(text, at + 11) == _SPACE else _T)
    minute, second = _pair(text, at + 15, _COLON), _pair(text, at + 18, _COLON)
    if not (year_end == at + 5 and 1900 <= year < 2300 and 1 <= month <= 12 and hour < 24 and max(minute, second) < 60):
        return UNUSUAL, 0
    months = 12 * (year - 1900) + month - 1
    if not 1 <= day <= _MONTH_STARTS[months + 1] - _MONTH_STARTS[months]:
        return UNUSUAL, 0
    time = (_MONTH_STARTS[months] + day - 1) * DAY + hour * HOUR + minute * MINUTE + second * SECOND
    at += 20
    if byte(text, at) == DOT:
        end, fraction = _digits(text, at + 1, NIL)
        if not 0 < end - at - 1 <= 9:
            return UNUSUAL, 0
        time += fraction * int(_POWERS[_MOST_POWER + 9 - (end - at - 1), 0]) // 1000
        at = end
    zone = byte(text, at)
    if zone == _Z:
        at += 1
    elif zone == _PLUS or zone == _MINUS:  # noqa: SIM109
        hour, minute = _pair(text, at + 1, zone), _pair(text, at + 4, _COLON)
        if hour > 19 or minute > 59:
            return UNUSUAL, 0
        time += (hour * HOUR + minute * MINUTE) * (1 if zone == _MINUS else -1)
        at += 6
    elif needs_zone:
        return UNUSUAL, 0
    return at + 1 if byte(text, at) == QUOTE else UNUSUAL, time
