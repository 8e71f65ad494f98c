"""Feedback that replays from a milestone gives what a replay of the whole log gives."""

import asyncio
import json

import numpy as np
import pytest

from streamdetect.service.service import Service
from streamdetect.service.streams import recovery
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store.log import Log
from tests.samples import noise, records


async def judged_history(folder, verdicts):
    """Each key's state after three faults, which are judged middle one first, and while records go on arriving."""
    values = noise(24_000)
    values[[9_000, 15_000, 20_000]] = 500
    rows = [row | {"host": "ab"[index % 2]} for index, row in enumerate(records(values))]
    async with Service.running(ServerSettings(data_dir=folder)) as service:
        stream = await service.configure("s", StreamSettings(key_field="host"), Consent())

        async def post(begin, end):
            for first in range(begin, end, 1_000):
                await service.post("s", b"", lambda decoder, first=first: [decoder.table(rows[first : first + 1_000])])
                await stream.run(stream.engine.close)

        await post(0, 22_000)
        names = {alert["start_seq"]: alert["incident"] for alert in opened_alerts(service)}
        for fault, verdict, end in zip((15_000, 9_000, 20_000), verdicts, (23_000, 24_000, 24_000), strict=True):
            await stream.give_feedback(names[fault], verdict)
            await post(stream.engine.live.pipeline.records, end)
        return [stream.engine.live.pipeline.snapshots.get(key) for key in "ab"]


def opened_alerts(service):
    alerts = [json.loads(entry.json) for entry in service.alerts.after(0, "s", 100)]
    return [alert for alert in alerts if alert["state"] == "open"]


@pytest.mark.parametrize("verdicts", [("contaminated",) * 3, ("discordant", "contaminated", "unlikely")])
def test_milestones_shorten_the_replay_and_change_nothing(tmp_path, monkeypatch, verdicts):
    whole = asyncio.run(judged_history(tmp_path / "whole", verdicts))
    starts, read = [], Log.read
    monkeypatch.setattr(recovery, "_LEAST_SPACING", 1)
    monkeypatch.setattr(
        Log, "read", lambda log, begin, *more, **named: starts.append(begin) or read(log, begin, *more, **named)
    )
    assert asyncio.run(judged_history(tmp_path / "short", verdicts)) == whole
    assert np.count_nonzero(starts) >= 2
