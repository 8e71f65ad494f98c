"""All that `auto` keeps. What every record touches comes first, so that many keys take few lines of the CPU's cache."""

import numpy as np

from streamdetect.arrays import struct
from streamdetect.detectors.auto.baseline import BASELINE, OUTLOOK
from streamdetect.detectors.auto.blend import BLEND
from streamdetect.detectors.auto.breaks import SEARCH
from streamdetect.detectors.auto.changes import CHANGES
from streamdetect.detectors.auto.channels import STATE
from streamdetect.detectors.auto.clock import CLOCK
from streamdetect.detectors.auto.counter import COUNTER
from streamdetect.detectors.auto.envelope import ENVELOPE, TEMPER
from streamdetect.detectors.auto.joint import JOINT, SAMPLE
from streamdetect.detectors.auto.relation import RELATION
from streamdetect.detectors.auto.scales import INTAKE, RINGS
from streamdetect.detectors.auto.shape import SHAPE
from streamdetect.detectors.auto.stuck import FLATNESS
from streamdetect.detectors.calibration import CALIBRATION

KEY = struct(
    width=np.int64,  # warm fields
    clock=CLOCK,
    bulk_limit=np.float64,  # for one field, the `z` beyond which the current record is an anomaly
    unexplained=np.float64,  # the most that any field's relation has left lately
    calibration=CALIBRATION,
    joint=JOINT,
)
FIELD = struct(
    ready=np.bool_,  # warm
    # Of the current record.
    present=np.bool_,
    judged=np.bool_,
    aside=np.bool_,  # no evidence of anything: it may be stuck, or this is maintenance
    outside=np.bool_,  # its band
    changed=np.bool_,  # a change is to be reported
    unreported=np.bool_,  # a change waits for a record that shows it
    is_guide=np.bool_,  # near enough to its baseline to say what other fields should be
    season_on_trial=np.bool_,
    value=np.float64,  # or a counter's rate
    origin=np.float64,  # an error e stands for the given value origin + gain * e
    gain=np.float64,
    error=np.float64,
    z=np.float64,  # the error in scales
    score=np.float64,
    # Counted in values.
    hold=np.int32,  # to learn before a change is accepted
    unfitted=np.int32,  # since the last fit
    learnt=np.int32,  # those of them that the envelope has learnt
    due=np.int32,  # `unfitted` at the next fit
    calm=np.int32,  # since the last one outside its band
    stirred=np.int32,  # for which changes are searched eagerly
    jumped=np.int32,  # for which it may come back from a jump
    idle=np.int64,  # since it last learnt
    count=np.int64,  # the key's, at the last one
    per_scale=np.float64,
    sizes=np.float64,  # of clipped `z` since the last fit
    least=np.float64,  # smaller differences are rounding
    threshold=np.float64,  # the score that `limits` are for
    limits=(np.float64, (4,)),  # POINT up and down, and JUMP up and down
    outlook=OUTLOOK,
    channels=STATE,
    likeness=BLEND,  # how far the shape is believed
    flatness=FLATNESS,
    intake=INTAKE,
    counter=COUNTER,
    relation=RELATION,
    envelope=ENVELOPE,
    # Of a change that has been found.
    start=np.int64,
    step=np.float64,  # new less old; 0 for a change of variance
    old=np.float64,
    was=np.float64,
    new=np.float64,
    # The rest is for fits.
    age=np.float64,  # values that the envelope has learnt
    drift=np.float64,  # how far it may move from a frozen model, and still be normal
    waiting=np.float64,  # values since peaks were last taken in
    excursions=np.float64,  # recent ones
    scale=np.float64,  # a spread that ignores the tail
    trial=np.float64,  # values until the peaks are replaced
    best_season=np.float64,  # the highest weights that have begun a trial
    best_shape=np.float64,
    baseline=BASELINE,
    changes=CHANGES,
    rings=RINGS,
    shape=SHAPE,
    sample=(np.float32, (SAMPLE,)),  # its part of the key's remembered records
)
# Room to work in, which holds nothing from one record to the next.
SCRATCH = struct(search=SEARCH, distances=(np.float32, (SAMPLE + SAMPLE // 4,)), temper=TEMPER)
