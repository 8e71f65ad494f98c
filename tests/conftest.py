import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import Server, unique_name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    if "STREAMDETECT_DATA" not in os.environ:
        pytest.skip("needs the public data: set STREAMDETECT_DATA to its folder")
    return Path(os.environ["STREAMDETECT_DATA"]).resolve()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server on the defaults, shared by tests that each use streams of their own."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
        assert [entry for entry in running.log() if entry["level"] == "error"] == []
        assert len(running.log()) == len(running.log_file.read_text().splitlines()), "a line is not JSON"


@pytest.fixture
def stream():
    return unique_name()


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and every worker must collect the same names."""
    return argname if isinstance(val, bytes) else None
