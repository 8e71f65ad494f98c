"""Novelty detection with Schölkopf's one-class support vector machine, and Spinosa and de Carvalho's sweep over nu."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.svm import OneClassSVM

from streamdetect.analysis.ellipsoid import gaps_filled
from streamdetect.analysis.neighbours import against
from streamdetect.analysis.scaling import Scaling, moments
from streamdetect.analysis.table import Blame, Table, Verdict, blocks, sample, too_large
from streamdetect.arrays import Bools, Floats, Ints
from streamdetect.errors import InputError
from streamdetect.settings.analysis import AnalysisOptions

_SWEEP = tuple(round(0.05 * step, 2) for step in range(1, 20))
_CANDIDATES = (0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001)
_SHARPNESS = (1.0, 0.25, 0.0625)  # gamma times the number of fields, from the closest fit to the smoothest
_LEVEL = 0.05
_FOLDS = 5
_REFERENCE_ROWS = 2_000
_SWEEP_ROWS = 20_000
_MOST_TERMS = 50_000_000_000  # rows times support vectors times fields, with 20 more for the exponential
_TOLERANCE = 1e-6


class Point(NamedTuple):
    """The outcome at one nu."""

    nu: float
    normal_accuracy: float  # the share of normal rows accepted
    novel_accuracy: float  # the share of novel rows rejected
    support_vectors: int


@dataclass(frozen=True)
class Details:
    nu: float
    gamma: float | None  # None for the linear kernel
    support_vectors: int
    false_alarm_rate: float  # on reference rows held out in cross-validation
    curve: list[Point]  # empty without labels


class _Machine(NamedTuple):
    vectors: Floats
    weights: Floats  # they sum to 1
    offset: float
    gamma: float | None

    def score(self, points: Floats) -> Floats:
        """Positive outside the boundary."""
        if self.gamma is None:
            return self.offset - points @ (self.weights @ self.vectors)
        # The kernel sum vanishes a short way out; its logarithm keeps ranking the rows beyond.
        score = np.empty(len(points))
        for block in blocks(len(points), len(self.vectors)):
            exponents = -self.gamma * _squared_distances(points[block], self.vectors)
            largest = exponents.max(axis=1)
            exponents -= largest[:, None]
            score[block] = np.log(self.offset / (np.exp(exponents, out=exponents) @ self.weights)) - largest
        return score


class _Trainer:
    """Fits machines to subsets of the reference, from one kernel matrix."""

    def __init__(self, reference: Floats, gamma: float | None) -> None:
        self.reference, self.gamma = reference, gamma
        if gamma is None:
            self.gram = reference @ reference.T
        else:
            self.gram = np.exp(-gamma * _squared_distances(reference, reference))

    def fit(self, nu: float, rows: Ints | None = None) -> _Machine:
        gram = self.gram if rows is None else self.gram[np.ix_(rows, rows)]
        svm = OneClassSVM(kernel="precomputed", nu=nu, tol=1e-3 * min(1, nu * len(gram))).fit(gram)
        total = svm.dual_coef_.sum()
        support = svm.support_ if rows is None else rows[svm.support_]
        return _Machine(self.reference[support], svm.dual_coef_[0] / total, svm.offset_[0] / total, self.gamma)

    def false_alarms(self, nu: float, seed: int) -> float:
        shuffled = np.random.default_rng(seed).permutation(len(self.reference))
        alarms = 0
        for held in np.array_split(shuffled, _FOLDS):
            machine = self.fit(nu, np.setdiff1d(shuffled, held))
            alarms += int((machine.score(self.reference[held]) > _TOLERANCE).sum())
        return alarms / len(self.reference)


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    if len(table.reference) < _FOLDS:
        raise InputError(f"ocsvm needs at least {_FOLDS} reference rows with values, and has {len(table.reference)}")
    known = table.reference[sample(len(table.reference), _REFERENCE_ROWS, options.seed)]
    if len(known) < len(table.reference):
        table.notes.append(f"Trained on a seeded sample of {_REFERENCE_ROWS:,} reference rows.")
    known = gaps_filled(known, table.reference, options.seed, [])
    values = gaps_filled(table.values, table.reference, options.seed, table.notes)
    scaling = _scaling(known if options.scale_on == "reference" else np.vstack([known, values]), options)
    points = scaling.apply(values)

    level = options.level or _LEVEL
    trainer, nu, false_alarms = _cross_validated(scaling.apply(known), level, options)
    curve = [] if table.novel is None else _sweep(trainer, points, table.novel, options.seed)
    if curve and not options.nu:
        nu = min(curve, key=lambda at: (abs(at.normal_accuracy - at.novel_accuracy), -at.normal_accuracy)).nu
        false_alarms = trainer.false_alarms(nu, options.seed)
    elif false_alarms > level and not options.nu:
        table.notes.append(
            f"No nu keeps false alarms under {level:.1%}; that takes a larger reference or fewer fields."
        )
    machine = trainer.fit(nu)
    _check_size(len(points), machine)

    def blame(rows: Ints) -> Blame:
        if machine.gamma is None:
            typical = trainer.reference.mean(axis=0)
            weight = (typical - points[rows]) * (machine.weights @ machine.vectors)
            return Blame(weight, np.tile(scaling.centre + typical * scaling.spread, (len(rows), 1)))
        typical = np.empty((len(rows), len(table.fields)))
        for block in blocks(len(rows), len(known)):
            exponents = -machine.gamma * _squared_distances(points[rows[block]], trainer.reference)
            typical[block] = softmax(exponents, axis=1) @ trainer.reference
        return against(scaling, points[rows], typical)

    details = Details(nu, machine.gamma, len(machine.vectors), false_alarms, curve)
    summary = {"nu": nu, "support_vectors": len(machine.vectors), "false_alarm_rate": false_alarms}
    sweep = {"curve": [point._asdict() for point in curve]} if curve else {}
    score = machine.score(points)
    return Verdict(score, 0.0, blame, details, score > _TOLERANCE, summary=summary | sweep)


def _scaling(values: Floats, options: AnalysisOptions) -> Scaling:
    if options.kernel == "rbf":
        centre, spread = moments(values)
        # A field that never moved in the reference is novel once it does.
        return Scaling(centre, np.where(np.ptp(values, axis=0) > 0, spread, 1e-6 * np.maximum(np.abs(centre), 1)))
    # The linear machine separates the rows from the origin, so they go to [-1, 1] and are never centred.
    low, high = values.min(axis=0), values.max(axis=0)
    return Scaling((low + high) / 2, np.where(high > low, (high - low) / 2, 1))


def _cross_validated(reference: Floats, level: float, options: AnalysisOptions) -> tuple[_Trainer, float, float]:
    """The closest fit and largest nu that flag at most `level` of held-out rows, or else the fit that flags fewest."""
    # nu is about the least share of held-out rows that are flagged, so a larger one cannot do.
    candidates: Sequence[float] = [options.nu] if options.nu else [nu for nu in _CANDIDATES if nu <= level] or [0.001]
    gammas = [None] if options.kernel == "linear" else [sharpness / reference.shape[1] for sharpness in _SHARPNESS]
    best: tuple[_Trainer, float, float] | None = None
    for gamma in gammas:
        trainer = _Trainer(reference, gamma)
        for nu in candidates:
            rate = trainer.false_alarms(nu, options.seed)
            if rate <= (1.5 * nu if options.nu else level):
                return trainer, nu, rate
            if best is None or rate < best[2]:
                best = trainer, nu, rate
    assert best is not None
    return best


def _sweep(trainer: _Trainer, points: Floats, novel: Bools, seed: int) -> list[Point]:
    classes = [points[among[sample(len(among), _SWEEP_ROWS, seed)]] for among in map(np.flatnonzero, (~novel, novel))]
    curve = []
    for nu in reversed(_SWEEP):  # the costliest first, so that a refusal comes at once
        machine = trainer.fit(nu)
        _check_size(len(_SWEEP) // 2 * sum(map(len, classes)), machine)
        normal, novelty = (float(np.mean(machine.score(rows) > _TOLERANCE)) for rows in classes)
        curve.append(Point(nu, 1 - normal, novelty, len(machine.vectors)))
    return curve[::-1]


def _check_size(rows: int, machine: _Machine) -> None:
    each = len(machine.vectors) * (machine.vectors.shape[1] + 20)
    if machine.gamma is not None and rows * each > _MOST_TERMS:
        raise too_large(
            "ocsvm", f"{_MOST_TERMS // each:,} row evaluations with {len(machine.vectors):,} support vectors"
        )


def _squared_distances(points: Floats, others: Floats) -> Floats:
    squared: Floats = points @ (-2 * others.T)
    squared += np.square(points).sum(axis=1)[:, None]
    squared += np.square(others).sum(axis=1)
    return np.maximum(squared, 0, out=squared)
