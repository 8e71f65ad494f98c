"""What users install works without the test extra, and at the lowest versions that pyproject.toml allows.

The extra `mqtt` alone is checked in test_docker.py, which installs it anyway.
"""

import ast
import sys
from importlib.metadata import packages_distributions

import pytest

from tests.installations import (
    ROOT,
    Installation,
    check_files,
    check_mqtt,
    check_service,
    check_spark,
    declared,
    package_name,
    uv,
)

EXTRAS = ("mqtt", "spark")


def pinned(venv, extras=""):
    """Editable, with the pinned numba, so that it shares the compiled kernels of the other tests."""
    return Installation.create(venv, "--constraint", "constraints.txt", "--editable", f".{extras}")


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    """From a wheel, so that its older numba keeps its own kernels, and a file missing from the wheel shows."""
    folder = tmp_path_factory.mktemp("lowest")
    # uv keeps the versions in its output file where they fit. So a new release of an indirect one changes nothing.
    pins, direct = (ROOT / "constraints.txt").read_text().splitlines(), declared(*EXTRAS)
    (versions := folder / "versions.txt").write_text("\n".join(pin for pin in pins if package_name(pin) not in direct))
    options = ["--python", sys.executable, "--resolution", "lowest-direct", *(f"--extra={extra}" for extra in EXTRAS)]
    uv("pip", "compile", "pyproject.toml", *options, "--output-file", versions)
    return Installation.create(folder / "venv", "--requirement", versions, "--reinstall-package", "streamdetect", ".")


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    providers, undeclared = packages_distributions(), []
    for file in (ROOT / "streamdetect").rglob("*.py"):
        # Only a module or package that is named after an extra may import what that extra installs.
        allowed = declared(*set(EXTRAS) & set(file.relative_to(ROOT).with_suffix("").parts))
        for module in set(imported_modules(file)) - sys.stdlib_module_names - {"streamdetect"}:
            if not allowed & set(map(package_name, providers[module])):
                undeclared.append(f"{file.relative_to(ROOT)}: {module}")
    assert undeclared == []


def test_without_extras_it_serves_and_reads_files_and_names_the_extra_that_is_missing(tmp_path):
    installed = pinned(tmp_path / "venv")
    check_service(installed, tmp_path)
    check_files(installed, tmp_path)
    assert "'streamdetect[spark]'" in installed.run(tmp_path, "spark", "in", "--checkpoint", "checkpoint", status=1)


def test_the_spark_extra_alone_streams_and_without_protobuf_says_so(tmp_path):
    installed = pinned(tmp_path / "venv", "[spark]")
    check_spark(installed, tmp_path)
    uv("pip", "uninstall", "--python", installed.venv, "protobuf")
    refusal = installed.run(tmp_path, "spark", "in", "--checkpoint", "checkpoint", "--once", status=1)
    assert "Error: protobuf is not installed; run: pip install 'streamdetect[spark]'" in refusal


@pytest.mark.xdist_group("lowest")
@pytest.mark.parametrize("check", [check_service, check_files, check_mqtt, check_spark])
def test_the_lowest_versions_do_the_main_jobs(lowest, tmp_path, check):
    check(lowest, tmp_path)
