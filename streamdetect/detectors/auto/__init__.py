"""The default detector, for any number of fields, with or without timestamps. docs/auto.md explains it."""

from streamdetect.arrays import Array, Floats
from streamdetect.detectors.auto.field import FIELD, WARM_UP
from streamdetect.detectors.auto.record import KEY, run
from streamdetect.detectors.base import Detector
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.settings.detectors import AutoOptions


class Auto(Detector):
    state: Slab

    def __init__(self) -> None:
        self.state = Slab(1, key=Part(KEY), fields=Part(FIELD, FIELDS))

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        run(rows, values, findings, bands, *self.state.arrays)

    def warm_up_left(self, slot: int) -> int:
        keys, fields = self.state.arrays
        return 0 if keys[slot].width else WARM_UP - int(fields["lessons"][slot].max(initial=0))


def build(options: AutoOptions) -> Auto:
    return Auto()
