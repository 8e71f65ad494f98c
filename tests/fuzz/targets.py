"""Each target makes one case from a `random.Random`, and raises if the parser mishandles it."""

from tests.fuzz import arrow_data, delimited_text, json_text, protobuf, values

TARGETS = {
    "scanner": json_text.scanner,
    "cutter": json_text.cutter,
    "protobuf": protobuf.wire,
    "series": protobuf.series,
    "arrow": arrow_data.odd_types,
    "nested-arrow": arrow_data.nested,
    "damaged-arrow": arrow_data.damaged,
    "csv": delimited_text.table,
    "times": values.times,
    "zones": values.zones,
    "numbers": values.numbers,
}
