"""The defaults on labelled public data, beside the best published peer.

With --cross-validate it also tries other values of the constants that matter most, each in a process of its own. Every
series is then scored under the variant that does best on the other series. That takes about five minutes.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import numba
import numpy as np

from benchmarks.measure import compare, data_dir, heading
from benchmarks.suites import MEASURES, Outcome, outcomes, skab_false_alarms
from streamdetect.detectors import auto

# The best peer on the same series, and the target.
_PEERS = {
    "nab": ("NAB standard score; ARTime", 75.0, 75.0),
    "tcpd": ("TCPD F1; AMOC, which is offline", 0.718, 0.78),
    "skab": ("SKAB F1; Conv-AE", 0.78, 0.80),
    "tabular": ("Average precision on tables; HalfSpaceTrees", 0.281, 0.60),
}
_VARIANTS = {
    "temper._MARGIN": (1.0, 1.2),
    "temper._JUMP_MARGIN": (1.0, 2.0),
    "envelope._BOUNDED": (1.4, 2.5),
    "envelope._GROSS": (2.0, 6.0),
    "baseline._LEVEL_MEMORY": (500.0, 2000.0),
    "changes._OVER_NOISE": (25.0, 50.0),
    "changes._DEPENDENCE": (1.0, 2.0),
    "changes._OVER_SPREAD": (0.7, 3.0),
    "fitting._DRIFT": (1.0, 1.7),
    "fitting._WANDER": (300.0, 1000.0),
    "joint._REACH": (6.0, 12.0),
}


def main() -> None:
    found = _run()
    heading("The defaults on labelled data")
    for suite, (work, peer, target) in _PEERS.items():
        compare(work, MEASURES[suite](found[suite]), peer, "", at_least=target / peer)
    compare("SKAB false alarms; Conv-AE", 100 * skab_false_alarms(found["skab"]), 13.6, "%", at_most=13.5 / 13.6)


def cross_validate() -> None:
    variants = [(name, value) for name, values in _VARIANTS.items() for value in values]
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [_run(), *pool.map(_run_with, *zip(*variants, strict=True))]
    assert len({tuple(measure(run[suite]) for suite, measure in MEASURES.items()) for run in runs}) > len(_VARIANTS)
    print("\n| Suite | Shipped | Leave one series out | Variants: lowest, median, highest |\n|---|---|---|---|")
    for suite, measure in MEASURES.items():
        tried = [run[suite] for run in runs]
        held_out = [
            max(tried, key=lambda series, index=index: measure(series[:index] + series[index + 1 :]))[index]
            for index in range(len(tried[0]))
        ]
        spread = ", ".join(f"{figure:.3g}" for figure in np.quantile(list(map(measure, tried)), [0, 0.5, 1]))
        alarms = f" at {skab_false_alarms(held_out):.1%}" if suite == "skab" else ""
        print(f"| {suite} | {measure(tried[0]):.3g} | {measure(held_out):.3g}{alarms} | {spread} |")


def _run_with(constant: str, value: float) -> dict[str, list[Outcome]]:
    """A kernel takes its constants as it compiles, so this one must neither read the usual cache nor write to it."""
    module, _, name = constant.partition(".")
    constants = vars(import_module(f"{auto.__name__}.{module}"))
    assert name in constants
    constants[name] = value
    auto.run = numba.njit(error_model="numpy")(auto.run.py_func)
    return _run()


def _run() -> dict[str, list[Outcome]]:
    return {suite: list(outcomes(data_dir() / "labelled" / suite)) for suite in MEASURES}


if __name__ == "__main__":
    cross_validate() if "--cross-validate" in sys.argv else main()
