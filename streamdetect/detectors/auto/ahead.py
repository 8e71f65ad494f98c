"""Fetching the state of the keys that come next. Among many keys it is cold, and costs more to wait for than to use."""

from streamdetect.arrays import Array, offset_of
from streamdetect.detectors.auto.breaks import WINDOW
from streamdetect.detectors.auto.field import YOUNG
from streamdetect.detectors.auto.shape import places
from streamdetect.detectors.auto.state import FIELD
from streamdetect.kernels import helper, prefetch

AHEAD = 3  # records
_RARE = offset_of(FIELD, "envelope", "flag")  # every record touches what lies before this
_CYCLES = offset_of(FIELD, "baseline", "day")
_CHANGES = offset_of(FIELD, "changes")
_MEANS = offset_of(FIELD, "rings", "means")
_SEQS = offset_of(FIELD, "rings", "seqs")
_SHAPE = offset_of(FIELD, "shape")
_MEMORY = offset_of(FIELD, "shape", "memory")


@helper
def fetch_ahead(keys: Array, fields: Array, far: int, near: int) -> None:
    """The front of one slot's state, and the rest of a nearer one's, whose front has arrived and says what it needs."""
    prefetch(keys, far, 0, keys.itemsize)
    prefetch(fields, far, 0, _RARE)
    prefetch(fields, far, _SHAPE, _MEMORY)
    field = fields[near, 0]
    place = field.intake.count % WINDOW
    newest, like = places(field.shape)
    for offset in (_MEANS + 4 * place, _SEQS + 4 * place, _MEMORY + 4 * newest, _MEMORY + 4 * like):
        prefetch(fields, near, offset, offset + 1)
    if field.intake.count < YOUNG and field.intake.count & 1:
        prefetch(fields, near, _CHANGES, _MEANS + 4 * WINDOW * (1 + (field.intake.count & 3 == 3)))
    if field.ready and field.unfitted + 1 >= field.due:
        prefetch(fields, near, _RARE, _CYCLES)
