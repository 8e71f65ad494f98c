"""With NUMBA_DISABLE_JIT=1, kernels run as Python and give the results of the compiled ones."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamdetect import uncompiled
from tests import jobs
from tests.servers import Server

NO_JIT = {"NUMBA_DISABLE_JIT": "1"}


def leaves(value):
    if isinstance(value, dict):
        value = list(value.items())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def assert_alike(actual, expected, tolerance=1e-4):
    """Python rounds some steps to float32 where numba keeps float64. Whole numbers must be equal."""
    expected = leaves(json.loads(jobs.as_json(expected)))
    assert leaves(actual) == [
        pytest.approx(leaf, rel=1e-4, abs=tolerance, nan_ok=True) if isinstance(leaf, float) else leaf
        for leaf in expected
    ]


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-W", "error::RuntimeWarning", "-m", "tests.jobs"]
    run = subprocess.run(
        command, env=os.environ | NO_JIT, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_job_gives_the_compiled_result(results, name):
    assert_alike(results[name], jobs.JOBS[name]())


def test_a_server_gives_the_compiled_result(server, tmp_path):
    with Server(tmp_path, environment=NO_JIT | {"PYTHONWARNINGS": "error::RuntimeWarning"}) as slow:
        assert_alike(jobs.served(slow), jobs.served(server), tolerance=0.011)  # charts round to two decimals
        assert [entry for entry in slow.log() if entry["level"] == "error"] == []


def test_arithmetic_that_python_refuses_gives_what_compiled_code_gives():
    names = {"math": math}  # not this module's own globals, in which `math` would be replaced
    function = eval("lambda zero: (1 / zero, math.log(zero), math.sqrt(zero - 1), math.exp(zero + 1e3))", names)
    np.testing.assert_equal(uncompiled.kernel(function)(0.0), (math.inf, -math.inf, math.nan, math.inf))
