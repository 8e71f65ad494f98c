import shutil

import pytest


@pytest.fixture(scope="module")
def java():
    if not shutil.which("java"):
        pytest.skip("needs Java 17")


@pytest.fixture(scope="module")
def spark(java):
    """Two executor processes on loopback."""
    from streamdetect.service.streams.warm_up import compile_defaults
    from tests.spark.cluster import local_cluster

    compile_defaults()
    with local_cluster() as session:
        yield session
