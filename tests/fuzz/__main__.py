"""Fuzz the parsers: python -m tests.fuzz [NAME] --seconds N

A case is made from its number alone, so `NAME --seed NUMBER --seconds 0` repeats it.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import resource
import sys
import time
import traceback
import warnings
from pathlib import Path

# numba reads these when it is imported. Its cache does not tell checked kernels from unchecked ones.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parent / "__pycache__" / "checked")

from numba import types
from numba.np import arrayobj

from tests.fuzz.targets import TARGETS

MOST_BYTES = 2**30
STUCK_SECONDS = 120  # long enough to compile


def refuse_negative_indices():
    """numba counts them from the end before it checks them. No parser means to."""
    arrayobj.fix_integer_index = lambda context, builder, kind, index, _: context.cast(builder, index, kind, types.intp)


def run_cases(name, case, findings, deadline):
    refuse_negative_indices()
    warnings.simplefilter("error")
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (8 * MOST_BYTES, 8 * MOST_BYTES))
    places = set()
    while True:
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
        try:
            TARGETS[name](random.Random(case.value))
        except Exception as error:
            findings.value += 1
            frames = traceback.extract_tb(error.__traceback__)
            if (place := (type(error), frames[-1].filename, frames[-1].lineno)) not in places:
                places.add(place)
                where = "".join(traceback.format_list(frames[-4:]))
                print(f"{name} --seed {case.value}\n{where}{error!r:.1500}\n", flush=True)
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > MOST_BYTES:
            sys.exit("too much memory")
        case.value += 1
        if time.monotonic() > deadline:
            return


def fuzz(name, seed, seconds):
    """The number of findings. Cases run in a child, so that the search outlives a crash."""
    case, findings = multiprocessing.RawValue("q", seed), multiprocessing.RawValue("q", 0)
    deadline = time.monotonic() + seconds
    while case.value == seed or time.monotonic() < deadline:
        child = multiprocessing.get_context("fork").Process(target=run_cases, args=(name, case, findings, deadline))
        child.start()
        child.join()
        if child.exitcode:
            print(f"{name} --seed {case.value} ended the process with status {child.exitcode}\n", flush=True)
            case.value += 1
            findings.value += 1
    print(f"{name}: {case.value - seed:,} cases, {findings.value:,} failed", flush=True)
    return findings.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("name", nargs="?", choices=TARGETS, help="all of them if left out")
    parser.add_argument("--seconds", type=float, default=60, help="for each")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first case")
    options = parser.parse_args()
    names = [options.name] if options.name else TARGETS
    sys.exit(sum(fuzz(name, options.seed, options.seconds) for name in names) > 0)
