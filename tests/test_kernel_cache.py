"""A cached kernel is compiled again after an edit to anything that it can take in, and after no other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamdetect
from streamdetect import source_digest as digests

KERNEL = """
from streamdetect.kernels import kernel
from toy import limits

@kernel
def most():
    return limits.MOST
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def changes_digest(root, module, edited):
    def digest():
        for cached in (digests.source_digest, digests._source):
            cached.cache_clear()
        return digests.source_digest(module, root / f"{module.replace('.', '/')}.py")

    before = digest()
    with (root / edited).open("a") as file:
        file.write("\nEDITED = 1\n")
    return digest() != before


def test_a_kernel_sees_an_edited_constant_and_is_otherwise_reused(tmp_path):
    def run():
        code = "from toy.compute import most; print(most(), sum(most.stats.cache_hits.values()))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_DISABLE_JIT": "0"}
        return subprocess.check_output([sys.executable, "-B", "-c", code], env=environment, text=True).split()

    write(tmp_path, {"toy/__init__.py": "", "toy/limits.py": "MOST = 1", "toy/compute.py": KERNEL})
    assert run() == ["1", "0"]
    write(tmp_path, {"toy/route.py": "from toy.compute import most"})
    assert run() == ["1", "1"]
    write(tmp_path, {"toy/limits.py": "MOST = 2"})
    assert run() == ["2", "0"]


@pytest.mark.parametrize(
    "statement",
    [
        "from toy.inner.limits import MOST",
        "from toy.inner import limits as bounds",
        "from toy.inner import (\n    other,  # a remark\n    limits,\n)",
        "from toy.inner import MOST",
        "from .inner import limits",
        "import toy.inner.limits",
    ],
)
def test_every_form_of_import_counts(tmp_path, statement):
    inner = {"__init__": "from toy.inner.limits import MOST", "limits": "MOST = 1", "other": ""}
    write(tmp_path, {"toy/compute.py": statement} | {f"toy/inner/{name}.py": text for name, text in inner.items()})
    assert changes_digest(tmp_path, "toy.compute", "toy/inner/limits.py")


@pytest.mark.parametrize(
    ("module", "edited", "expected"),
    [
        ("records.formats.json_scanner", "limits.py", True),
        ("records.formats.json_scanner", "records/values/epoch.py", True),
        ("detectors.published.changefinder", "settings/detectors.py", True),
        ("detectors.published.changefinder", "pipeline/core.py", False),
        ("service.streams.silence", "service/http/routes/records.py", False),
    ],
)
def test_what_the_real_kernels_depend_on(tmp_path, module, edited, expected):
    package = Path(streamdetect.__file__).parent
    shutil.copytree(package, tmp_path / "streamdetect", ignore=shutil.ignore_patterns("__pycache__"))
    assert changes_digest(tmp_path, f"streamdetect.{module}", f"streamdetect/{edited}") == expected
