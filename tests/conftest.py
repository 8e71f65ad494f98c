import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    if "STREAMDETECT_DATA" not in os.environ:
        pytest.skip("needs the public data: set STREAMDETECT_DATA to its folder")
    return Path(os.environ["STREAMDETECT_DATA"]).resolve()
