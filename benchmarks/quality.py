"""The defaults on the labelled series that their constants were tuned on, beside peers.

With --cross-validate it also tries other values of the constants that matter most, each in a process of its own. Every
series is then scored under the variant that does best on the other series. That takes about five minutes.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import numba

from benchmarks.measure import data_dir, figure, row, table, target
from benchmarks.suites import MEASURES, Outcome, outcomes, skab_false_alarms
from streamdetect.detectors import auto

_WORK = {
    "nab": "NAB, standard score",
    "tcpd": "Turing change points, F1",
    "skab": "SKAB, F1",
    "tabular": "Tables, average precision",
}
_ALARMS = "SKAB, false alarms"
_SKAB_SOURCE = "Published, for all 34 runs and not our 17"
# The peer, its figure, where that comes from, and our target.
_PEERS = {
    "nab": ("ARTime", 75.0, "Published scores, measured here on the same 29 series", 75.0),
    "tcpd": ("AMOC", 0.718, "Published runs, measured here on the same 13 series", 0.78),
    "skab": ("Conv-AE", 0.78, _SKAB_SOURCE, 0.80),
    "tabular": ("river's HalfSpaceTrees", 0.281, "Run and measured here on the same 5 tables", 0.60),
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
    table("The defaults on the tuned halves", ["Case", "Ours", "Compared with", "Its figure", "Its source", "Target"])
    for suite, (peer, theirs, source, least) in _PEERS.items():
        ours = MEASURES[suite](found[suite])
        row([_WORK[suite], figure(ours), peer, figure(theirs), source, target(ours, at_least=least)])
    alarms = 100 * skab_false_alarms(found["skab"])
    row([_ALARMS, figure(alarms, "%"), "Conv-AE", "13.6%", _SKAB_SOURCE, target(alarms, "%", at_most=13.5)])


def cross_validate() -> None:
    variants = [(name, value) for name, values in _VARIANTS.items() for value in values]
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [_run(), *pool.map(_run_with, *zip(*variants, strict=True))]
    assert len({tuple(measure(run[suite]) for suite, measure in MEASURES.items()) for run in runs}) > len(_VARIANTS)
    table("Other values of the constants", ["Case", "Leaving one series out", "Lowest variant", "Highest variant"])
    for suite, measure in MEASURES.items():
        tried = [run[suite] for run in runs]
        held_out = [
            max(tried, key=lambda series, index=index: measure(series[:index] + series[index + 1 :]))[index]
            for index in range(len(tried[0]))
        ]
        figures = list(map(measure, tried))
        row([_WORK[suite], *map(figure, (measure(held_out), min(figures), max(figures)))])
        if suite == "skab":
            row([_ALARMS, figure(100 * skab_false_alarms(held_out), "%"), "", ""])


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
