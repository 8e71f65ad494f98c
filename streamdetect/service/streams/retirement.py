"""Keys that will send no more: because their source says so, or because they have been quiet for `retire_after`."""

import math
import time
from collections.abc import Sequence

from streamdetect.pipeline.history.replay import Retirement
from streamdetect.pipeline.keys import retirement
from streamdetect.pipeline.keys.column import Key
from streamdetect.service.streams.engine import Engine

_KEYS_A_STEP = 5_000  # which bounds how long ingestion waits


def end_keys(engine: Engine, keys: Sequence[Key]) -> None:
    """End the incidents of keys whose source says that they have ended, and expect no more of their records.

    Their models stay until `retire_after`, since a source may say so of a key that is only out of reach.
    """
    if engine.stored is None:
        return
    live, alerts, why = engine.live, engine.shared.alerts, "the series has ended"
    with_incidents = {each.last["key"] for each in alerts.open_incidents(engine.name)}
    closing = [key for key in dict.fromkeys(keys) if key in with_incidents and key in live.pipeline.snapshots]
    endings = [alert for key in closing for alert in live.pipeline.alerts.close(key, why)]
    writes = [engine.silence_store.end(live.pipeline.records, keys)]
    if endings:
        writes.append(engine.log.append_change(Retirement(live.pipeline.records, closing, False)))
        writes.append(live.checkpointer.save(closing))
    endings += live.silence.disarm(keys, time.time(), why)
    engine.shared.database.commit(*writes, alerts.append(endings))


def retire_idle(engine: Engine, now: float) -> float:
    """Forget some of the keys that have been quiet for `retire_after`. Returns when to look again."""
    if (after := engine.definition.settings.retire_after) is None:
        return math.inf
    live = engine.live
    if keys := live.silence.idle(now - after.total_seconds(), _KEYS_A_STEP):
        endings, writes = live.checkpointer.retire(keys)
        endings += live.silence.disarm(keys, now, retirement.MESSAGE)
        live.silence.forget(keys)
        engine.shared.database.commit(*writes, engine.shared.alerts.append(endings), *engine.save_timers())
    return now if len(keys) == _KEYS_A_STEP else now + max(after.total_seconds() / retirement.SWEEPS, 1.0)
