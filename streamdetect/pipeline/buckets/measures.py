"""What `interval` scores of a bucket: its traffic, and five measures of each field, of which some apply."""

from collections.abc import Sequence

import numpy as np

from streamdetect.arrays import Floats, Struct, struct
from streamdetect.detectors.auto.counter import COUNTER, follow_counter, is_counter
from streamdetect.kernels import helper
from streamdetect.pipeline.buckets.sketch import quantile
from streamdetect.pipeline.rules import Measure

_COUNT, _MEAN, _MEDIAN, _P99, _RATE = range(5)
PER_FIELD = 5
_FEW = 16  # distinct values. A quantile of flags or status codes leaps between them by chance, so it is left out.
_LEAST_COUNT = 2.0  # one record more or less is jitter at the bucket's edge

# What a key's field has been like.
CHARACTER = struct(
    counter=COUNTER,
    distinct=np.int64,
    seen=(np.float64, (_FEW,)),
    patchy=np.bool_,  # some records lack it, so its count tells more than the traffic does
)


def measures_of(fields: Sequence[str]) -> list[Measure]:
    measures = [Measure("count", "traffic", least=_LEAST_COUNT)]
    for name in fields:
        measures.append(Measure(f"{name}.count", f"the count of {name}", least=_LEAST_COUNT))
        measures += [Measure(f"{name}.{part}", f"{part} {name}", name, True) for part in ("mean", "median", "p99")]
        measures.append(Measure(f"{name}.rate", f"the rate of {name}", name))
    return measures


@helper
def study(character: Struct, cell: Struct, record: Struct, value: float) -> None:
    """Learn what kind of field this is, and add to the cell what a counter would have gained."""
    counter = character.counter
    if counter.begun and record.time >= counter.time and value >= counter.last:
        cell.rise += value - counter.last
        cell.span += record.time - counter.time
    follow_counter(counter, record, value)
    if character.distinct <= _FEW:
        for place in range(character.distinct):
            if character.seen[place] == value:
                return
        character.seen[character.distinct % _FEW] = value
        character.distinct += 1


@helper
def summarise(character: Struct, cell: Struct, sketch: Struct, records: int, measures: Floats) -> None:
    """Write one field's measures. Those that do not apply stay NaN."""
    character.patchy |= cell.count < records
    if character.patchy:
        measures[_COUNT] = cell.count
    if cell.count == 0:
        return
    character.counter.active = is_counter(character.counter)
    if character.counter.active:
        if cell.span > 0:
            measures[_RATE] = 1e6 * cell.rise / cell.span
        return
    measures[_MEAN] = cell.total / cell.count
    if character.distinct > _FEW:
        measures[_MEDIAN], measures[_P99] = quantile(sketch, 0.5), quantile(sketch, 0.99)
