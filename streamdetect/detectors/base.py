"""What the pipeline gives a detector, and what it gets back."""

from abc import ABC, abstractmethod

import numpy as np

from streamdetect.arrays import Array, Floats, struct
from streamdetect.detectors.slab import KeyedState

# LASTING is a record that is inside its band, but part of an unusual stretch. Alerts call it an outlier.
# NOISIER and CALMER are changes of variance.
OUTLIER, CHANGE, STUCK, LASTING, NOISIER, CALMER = range(6)
ALARM = 5.0  # at the default sensitivity, the score at which a single record is worth an incident

# What is known of a record besides its values.
ROW = struct(
    slot=np.int64,  # its key's row in the state arrays
    seq=np.int64,  # depends on other keys' traffic: remember it to report a start, but never compute with it
    count=np.int64,  # its key's records before this one
    time=np.int64,  # microseconds since 1970 in UTC, or NO_TIME; may repeat or go back
    local_time=np.int64,  # the same, as a wall clock in the stream's time zone shows it
    category=np.int64,  # a stable hash of the text fields in `Detector.categorical`
    threshold=np.float64,  # the score above which it is an anomaly
    profile=np.int32,  # which of the stream's sets of rules applies
    learn=np.bool_,  # if false, follow the stream (lags, running evidence) but keep the idea of normal as it is
    quiet=np.bool_,  # if true, it opens no incident
)

# A detector's verdict on a record. The detector writes every member.
FINDING = struct(
    raw=np.float64,  # the method's own statistic; NaN in warm-up
    score=np.float64,  # -log10 of the chance of something as unusual; NaN in warm-up
    start=np.int64,  # the `seq` of the event's estimated first record
    anomaly=np.bool_,
    kind=np.uint8,  # one of the kinds above; read only for an anomaly
)

# What a detector expected of one field of a record. NaN stands for no opinion.
BAND = struct(
    expected=np.float64,
    low=np.float64,
    high=np.float64,
    share=np.float64,  # the field's weight in the blame, on any scale; read only for an anomaly
)


class Detector(ABC):
    """A streaming method: a thin class over kernels, holding the state of every key.

    A result depends only on the earlier records of the same key. Batch boundaries, other keys, a save and restore,
    and trailing fields in which the key has never had a value all change nothing, bit for bit.
    """

    state: KeyedState
    categorical: tuple[str, ...] | None = ()  # the text fields that it reads; None for all but keys

    @abstractmethod
    def run(self, rows: Array, values: Floats, findings: Array, bands: Array) -> None:
        """Score each record and then learn it.

        `rows` (ROW) and `findings` (FINDING) have an entry for each record, `values` and `bands` (BAND) one for
        each record and field. Values are finite or NaN, and a record may have none. Only `findings` and `bands`
        are written; they arrive holding garbage.
        """

    @abstractmethod
    def warm_up_left(self, slot: int) -> int:
        """How many more records the key needs before it gets scores."""
