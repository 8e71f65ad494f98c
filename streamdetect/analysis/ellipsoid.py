"""A centre and a covariance, possibly singular, and the distances of rows from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from streamdetect.analysis.scaling import Scaling, far_out, moments
from streamdetect.analysis.table import LEAST_SHARE, Blame, Table, blocks
from streamdetect.arrays import Floats
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.wording import counted

FLAT = 1e-6  # a standardised spread below this is rounding error
THICKNESS = 1e-4  # the spread given to a flat direction, so that a row off the plane has a large but finite distance
TEXTBOOK_LEVEL = 0.025
_GAUSSIAN_MISFIT = 0.02  # the largest gap between two distribution functions
_LARGE = 1_000  # rows
_MOST_REGRESSED = 100  # fields; a gap among more is filled from the axes alone


@dataclass(frozen=True)
class Ellipsoid:
    """In standardised fields, orthonormal `axes` as columns, with the standard deviation along each.

    `rest` is the unit for the distance from the subspace that the axes span.
    """

    scaling: Scaling
    axes: Floats
    deviations: Floats
    rest: float = THICKNESS

    @property
    def centre(self) -> Floats:
        return self.scaling.centre

    @property
    def covariance(self) -> Floats:
        """In the fields' own units."""
        root = self.scaling.spread[:, None] * self.axes * self.deviations
        return root @ root.T

    @property
    def rank(self) -> int:
        return len(self.deviations)

    def project(self, values: Floats) -> Floats:
        """Coordinates along the axes, the widest first."""
        return self._completed(values) @ self.axes[:, np.argsort(-self.deviations)]

    def parts(self, values: Floats) -> tuple[Floats, Floats]:
        """Squared distances within the subspace, in deviations, and from it, in standardised units."""
        inside, outside = np.empty(len(values)), np.zeros(len(values))
        for block in blocks(*values.shape):
            scaled = self._completed(values[block])
            along = scaled @ self.axes
            inside[block] = _squared_lengths(along / self.deviations)
            if self.rank < values.shape[1]:
                outside[block] = _squared_lengths(scaled - along @ self.axes.T)
        return inside, outside

    def distances(self, values: Floats) -> Floats:
        """Squared Mahalanobis distances. A row with gaps gets that of an equally unlikely complete row."""
        inside, outside = self.parts(values)
        present = values.shape[1] - np.isnan(values).sum(axis=1)
        partial = present < self.rank
        if partial.any():
            inside[partial] = _equivalent(inside[partial], present[partial].astype(float), self.rank)
        return np.maximum(inside, outside / self.rest**2)

    def fill(self, values: Floats) -> Floats:
        """The rows with each gap replaced by what the other fields predict."""
        filled = values.copy()
        for block in blocks(*values.shape):
            predicted = self.centre + self._completed(values[block]) * self.scaling.spread
            np.copyto(filled[block], predicted, where=np.isnan(values[block]))
        return filled

    def blame(self, values: Floats) -> Blame:
        """Each field's term in the quadratic form, and what the blameless fields predict for the others."""
        scaled = self._completed(values)
        along = scaled @ self.axes
        pull = (along / self.deviations**2) @ self.axes.T + (scaled - along @ self.axes.T) / self.rest**2
        terms = np.maximum(scaled * pull, 0)
        blamed = terms >= np.minimum(LEAST_SHARE * terms.sum(axis=1), terms.max(axis=1))[:, None]
        expected = self.fill(np.where(blamed, np.nan, values))
        return Blame(terms, np.where(np.abs(expected) < FLAT**2 * self.scaling.spread, 0, expected))

    @cached_property
    def _precision(self) -> Floats:
        across = np.eye(len(self.axes)) - self.axes @ self.axes.T if self.rank < len(self.axes) else 0
        precision: Floats = (self.axes / self.deviations**2) @ self.axes.T + across / self.rest**2
        return precision

    def _completed(self, values: Floats) -> Floats:
        """Standardised rows with the conditional mean in each gap, so that a gap adds nothing to the distance."""
        scaled = self.scaling.apply(values)
        gaps = np.isnan(scaled)
        if not gaps.any():
            return scaled
        scaled[gaps] = 0
        counts = gaps.sum(axis=1)
        if values.shape[1] > _MOST_REGRESSED:
            rows = np.flatnonzero(counts)
            for _ in range(10 if self.rank < values.shape[1] else 0):
                scaled[rows] = np.where(gaps[rows], scaled[rows] @ self.axes @ self.axes.T, scaled[rows])
            return scaled
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            for block in blocks(len(alike), count * count):
                rows = alike[block]
                missing = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
                pull = np.take_along_axis(scaled[rows] @ self._precision, missing, axis=1)
                among = self._precision[missing[:, :, None], missing[:, None, :]]
                scaled[rows[:, None], missing] = -np.linalg.solve(among, pull[:, :, None])[:, :, 0]
        return scaled


def classical(values: Floats) -> Ellipsoid:
    """The mean and sample covariance of complete rows."""
    scaling = moments(values)
    scatter = np.zeros((values.shape[1], values.shape[1]))
    for block in blocks(*values.shape):
        scaled = scaling.apply(values[block])
        scatter += scaled.T @ scaled
    variances, axes = np.linalg.eigh(scatter / max(1, len(values) - 1))
    spanned = variances > FLAT**2
    return Ellipsoid(scaling, axes[:, spanned], np.sqrt(variances[spanned]))


def rows_to_fit(values: Floats, seed: int, notes: list[str]) -> Floats:
    """The complete rows or, if those are too few to stand for the table, all rows with their gaps filled."""
    gaps = np.isnan(values)
    complete = ~gaps.any(axis=1)
    if complete.all():
        return values
    partial = counted(int((~complete).sum()), "row")
    if complete.sum() >= max(5, min(0.8 * len(values), max(0.25 * len(values), 20 * values.shape[1]))):
        notes.append(f"Ranked {partial} with gaps on the fields present; the fit uses the complete rows.")
        return values[complete]
    notes.append(f"Ranked {partial} with gaps on the fields present; for the fit, gaps got draws from their field.")
    random = np.random.default_rng(seed)
    filled = values.copy()
    for column, missing in zip(filled.T, gaps.T, strict=True):
        column[missing] = random.choice(column[~missing], missing.sum())
    return filled


def gaps_filled(values: Floats, known: Floats, seed: int, notes: list[str]) -> Floats:
    """`values` for the methods that need complete rows, with gaps predicted from the relations within `known`."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    partial = counted(int(gaps.any(axis=1).sum()), "row")
    if values.shape[1] > min(_MOST_REGRESSED, len(known) / 5):
        notes.append(f"Filled the gaps of {partial} with each field's median.")
        return np.where(gaps, np.nanmedian(known, axis=0), values)
    notes.append(f"Filled the gaps of {partial} by regression on the fields present.")
    return classical(rows_to_fit(known, seed, [])).fill(values)


def significance(table: Table, options: AnalysisOptions) -> float:
    """By default the textbook's 2.5%, but falling to 0.1% in large tables, where that would be thousands of rows."""
    return options.level or float(np.clip(TEXTBOOK_LEVEL * _LARGE / len(table.values), 0.001, TEXTBOOK_LEVEL))


def cut_for_tail(distances: Floats, textbook: float, rank: int, table: Table, options: AnalysisOptions) -> float:
    """The textbook cut, unless a large table shows that its tail is nothing like a Gaussian's."""
    if options.level or options.threshold is not None or len(distances) <= _LARGE or not rank:
        return textbook
    level = significance(table, options)
    own = min(float(np.quantile(distances, 1 - level)), far_out(distances))
    if own <= textbook or not _heavy_tailed(distances, rank, level):
        return textbook
    table.notes.append(
        f"The distances have a heavy tail, so the cut comes from the table's own scores. The textbook cut, "
        f"which level={level:.2g} selects, flags {np.mean(distances > textbook):.1%} of the rows."
    )
    return own


def _heavy_tailed(distances: Floats, rank: int, level: float) -> bool:
    """Whether the distances just past the cut are more crowded than theory says, and not by a cluster close by.

    Such a cluster makes them denser farther out, and leaves the rows inside the cut Gaussian.
    """
    low, high = chdtri(rank, [level, level / 10])
    inside, crowd, beyond = np.histogram(distances, [0, low, high, high**2 / low])[0]
    if crowd <= 2 * inside * 0.9 * level / (1 - level):
        return False
    deciles = np.histogram(distances, chdtri(rank, 1 - np.linspace(0, 1 - level, 11)))[0]
    misfit = np.abs(np.cumsum(deciles / max(1, inside) - 0.1)).max()
    return bool(beyond <= crowd or misfit > _GAUSSIAN_MISFIT)


def _squared_lengths(rows: Floats) -> Floats:
    lengths: Floats = np.einsum("ij,ij->i", rows, rows)
    return lengths


def _equivalent(distances: Floats, freedom: Floats, target: int) -> Floats:
    """Chi-squared values at other degrees of freedom, by Wilson and Hilferty's cube root, which cannot underflow."""
    normal = (np.cbrt(distances / freedom) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))
    carried: Floats = target * (1 - 2 / (9 * target) + normal * np.sqrt(2 / (9 * target))) ** 3
    return np.maximum(carried, distances)
