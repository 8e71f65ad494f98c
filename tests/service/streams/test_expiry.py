"""Folding expired records into the base checkpoint takes several commits, and may stop after any of them."""

import asyncio
import time

import pytest

from streamdetect import Pipeline
from streamdetect.service.service import Service
from streamdetect.service.streams import recovery
from streamdetect.service.streams.reconfiguration import Consent
from streamdetect.service.streams.upkeep import Upkeep
from streamdetect.settings import StreamSettings
from streamdetect.settings.server import ServerSettings
from streamdetect.store.checkpoints import Checkpoint
from tests.samples import fleet

ROWS = fleet(3_000, hosts=6)
SETTINGS = {"key_field": "host", "retention": "1ms"}


def state_of(pipeline):
    return pipeline.progress(), [pipeline.snapshots.get(f"host-{number}") for number in range(6)]


async def rebuilt_from_base(folder, failing_step):
    async with Service.running(ServerSettings(data_dir=folder, checkpoint_interval="1ms")) as service:
        stream = await service.configure("s", StreamSettings(key_field="host"), Consent())
        engine, commit, steps = stream.engine, service.database.commit, []
        await service.post("s", b"", lambda decoder: [decoder.table(ROWS)])
        await stream.run(engine.close)

        def fail_once(*writes, **options):
            steps.append(writes)
            if len(steps) == failing_step:
                raise OSError
            commit(*writes, **options)

        def expire():
            engine.configure(StreamSettings.read(SETTINGS), Consent())
            time.sleep(0.01)
            service.database.commit = fail_once
            Upkeep(engine).step(None)

        with pytest.raises(OSError):  # noqa: PT011
            await stream.run(expire)
        assert len(Checkpoint(service.database, "s", "base")) == failing_step - 1
        while engine.definition.kept_from < len(ROWS):
            await stream.run(lambda: Upkeep(engine).step(None))
        await stream.run(lambda: (commit(Checkpoint(service.database, "s", "live").clear), engine.unload()))
        return await stream.run(lambda: state_of(engine.live.pipeline))


@pytest.mark.parametrize("failing_step", [1, 2, 5])
def test_a_fold_that_stops_half_way_is_finished_with_the_same_result(tmp_path, monkeypatch, failing_step):
    monkeypatch.setattr(recovery, "_STEP_BYTES", 1)
    expected = Pipeline(SETTINGS, stream="s")
    expected.process(ROWS)
    assert asyncio.run(rebuilt_from_base(tmp_path, failing_step)) == state_of(expected)
