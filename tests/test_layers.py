"""Imports run one way."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import streamdetect

ROOT = Path(streamdetect.__file__).parent


def test_no_package_imports_one_that_imports_it():
    uses = {}
    for file in ROOT.rglob("*.py"):
        part = file.relative_to(ROOT).parts[0].removesuffix(".py")
        uses.setdefault(part, set()).update(set(re.findall(r"from streamdetect\.(\w+)", file.read_text())) - {part})
    order = list(TopologicalSorter(uses).static_order())
    assert order.index("pipeline") < order.index("service") < order.index("cli")
