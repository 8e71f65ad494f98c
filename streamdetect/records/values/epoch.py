"""The unit of a time that is given as a count since 1970, which is told by the count's size."""

from streamdetect.records.values.dates import SECOND

# Each of these is in March 1973 in its own unit, and beyond the year 5000 in the unit before. Less is seconds.
MILLISECONDS_FROM, MICROSECONDS_FROM, NANOSECONDS_FROM = 10**11, 10**14, 10**17

# Numbers in these ranges may instead be a date's digits, as in 20240131 and 20240131235959.
DATE_DIGITS = 19e6, 21e6
DATE_AND_CLOCK_DIGITS = 19e12, 21e12

# Ranges that hold nothing but counts, for the quick readers: start, end, and the unit in microseconds.
PLAIN_RANGES = (
    (DATE_DIGITS[1], float(MILLISECONDS_FROM), SECOND),
    (float(MILLISECONDS_FROM), DATE_AND_CLOCK_DIGITS[0], 1000),
    (float(MICROSECONDS_FROM), float(NANOSECONDS_FROM), 1),
)
