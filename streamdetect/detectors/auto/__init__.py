"""The default detector, for any number of fields, with or without timestamps. docs/auto.md explains it."""

import numpy as np

from streamdetect.arrays import Array, Floats
from streamdetect.detectors.auto.record import run
from streamdetect.detectors.auto.starting import WARM_UP
from streamdetect.detectors.auto.state import FIELD, KEY, SCRATCH
from streamdetect.detectors.base import Detector
from streamdetect.detectors.slab import FIELDS, Part, Slab
from streamdetect.settings.detectors import AutoOptions


class Auto(Detector):
    state: Slab

    def __init__(self) -> None:
        self.state = Slab(1, key=Part(KEY), fields=Part(FIELD, FIELDS))
        self._scratch = np.zeros(1, SCRATCH)

    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        keys, fields = self.state.arrays
        run(rows, values, findings, bands, keys, fields, self._scratch)

    def warm_up_left(self, slot: int) -> int:
        keys, fields = self.state.arrays
        return (
            0 if keys[slot].width or fields["ready"][slot].any() else WARM_UP - int(fields["age"][slot].max(initial=0))
        )


def build(options: AutoOptions) -> Auto:
    return Auto()
