"""Principal components, then Rousseeuw's minimum volume ellipsoid, as Prasanthi et al. combine them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtr, chdtri, ndtri

from streamdetect.analysis.ellipsoid import (
    FLAT,
    TEXTBOOK_LEVEL,
    THICKNESS,
    Ellipsoid,
    classical,
    cut_for_tail,
    rows_to_fit,
    significance,
)
from streamdetect.analysis.scaling import MAD_TO_DEVIATION, Scaling, profile
from streamdetect.analysis.table import Table, Verdict, blocks, sample
from streamdetect.arrays import Floats, Ints
from streamdetect.limits import MAX_FIELDS
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.wording import SHORT_LIST, counted, listed

_DRAWS = 3_000
_ALL_SUBSETS_BELOW = 5_000
_SEARCH_ROWS = 1_500
_FIT_ROWS = 100_000
_FIT_CELLS = 4_000_000
_MOST_COMPONENTS = 25  # beyond this, hardly any drawn subset is free of outliers
_MOST_CONCENTRATED = 200  # dimensions
_CONCENTRATIONS = 10
_BLIND_DRAWS_UP_TO = 9  # dimensions in which the draws nearly always include a clean subset


@dataclass(frozen=True)
class Details:
    robust: Ellipsoid
    known: Floats  # the rows that were fitted
    values: Floats

    @cached_property
    def classical(self) -> Ellipsoid | None:
        """The plain mean and covariance, for comparison; None when the fields are too many for them."""
        return classical(self.known) if self.known.shape[1] <= min(len(self.known) - 2, MAX_FIELDS) else None

    @cached_property
    def classical_distances(self) -> Floats | None:
        return self.classical.distances(self.values) if self.classical else None


class _Fit(NamedTuple):
    """An ellipsoid in whatever coordinates the fitted points had."""

    centre: Floats
    axes: Floats
    deviations: Floats

    def distances(self, points: Floats) -> Floats:
        distances: Floats = np.square((points - self.centre) @ (self.axes / self.deviations)).sum(axis=1)
        return distances

    def widened(self, variance_factor: float) -> "_Fit":
        return self._replace(deviations=np.maximum(self.deviations * math.sqrt(variance_factor), FLAT))

    def lifted(self, origin: Floats, basis: Floats) -> "_Fit":
        return _Fit(origin + basis @ self.centre, basis @ self.axes, self.deviations)


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("mve", rows=5)
    known = rows_to_fit(table.values, options.seed, table.notes)
    most = max(200, min(_FIT_ROWS, _FIT_CELLS // len(table.fields)))
    if len(known) > most:
        table.notes.append(f"Fitted to a seeded sample of {most:,} rows; all are ranked.")
    ellipsoid, reduced = _ellipsoid(known[sample(len(known), most, options.seed)], table, options)
    level = significance(table, options)
    cut = float(chdtri(max(1, ellipsoid.rank), level))
    if reduced:
        # Hubert's ROBPCA takes the distance from the subspace, to the power 2/3, as Gaussian.
        roots = np.cbrt(ellipsoid.parts(table.values)[1])
        median = np.median(roots)
        deviation = MAD_TO_DEVIATION * np.median(np.abs(roots - median))
        limit = median - ndtri(level) * deviation * (1 + 15 / len(roots) if options.small_sample else 1)
        ellipsoid = replace(ellipsoid, rest=max(THICKNESS, math.sqrt(limit**3 / cut)))
    distances = ellipsoid.distances(table.values)
    cut = cut_for_tail(distances, cut, ellipsoid.rank, table, options)
    details = Details(ellipsoid, known, table.values)
    summary = {"components": ellipsoid.rank}
    return Verdict(distances, cut, lambda rows: ellipsoid.blame(table.values[rows]), details, summary=summary)


def _ellipsoid(known: Floats, table: Table, options: AnalysisOptions) -> tuple[Ellipsoid, bool]:
    """The robust fit, and whether it keeps only the leading components."""
    scaling, _, stepped = profile(known)
    if stepped.any():
        # Left in the search, the rows at rest would be an exact fit, and every ordinary step an outlier.
        names = listed(np.array(table.fields)[stepped].tolist(), SHORT_LIST)
        table.notes.append(f"Often at one value, so measured against the size of their usual steps: {names}.")
    points = scaling.apply(known)[:, ~stepped]
    origin, basis = _span(points)
    count, spanned = len(points), basis.shape[1]
    reduced = spanned > max(1, min(_MOST_COMPONENTS, (count - 1) // 2), min(_MOST_CONCENTRATED, count // 10))
    if reduced:
        origin = np.zeros(points.shape[1])
        basis = _directions(points)[0][:, : max(1, min(count // 5, _MOST_COMPONENTS))]
        kept = counted(basis.shape[1], "principal component")
        table.notes.append(f"Kept {kept}; a row's distance from their subspace is tested too.")
    fit = _robust((points - origin) @ basis, options, table.notes).lifted(origin, basis)

    order = np.argsort(np.argsort(stepped, kind="stable"))
    centre = np.append(fit.centre, np.zeros(stepped.sum()))[order]
    axes = block_diag(fit.axes, np.eye(stepped.sum()))[order]
    deviations = np.append(fit.deviations, np.ones(stepped.sum()))
    return Ellipsoid(Scaling(scaling.centre + centre * scaling.spread, scaling.spread), axes, deviations), reduced


def _directions(offsets: Floats) -> tuple[Floats, Floats]:
    """Principal directions and the spread along each. Long rows are shortened first, so that none can tilt them."""
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    longest = max(float(np.median(lengths)), 1.0)
    _, singular, directions = np.linalg.svd(offsets * (longest / np.maximum(lengths, longest)), full_matrices=False)
    return directions.T, singular / math.sqrt(len(offsets))


def _span(points: Floats) -> tuple[Floats, Floats]:
    """A central one of the points, and a basis of the subspace through it that holds them all."""
    origin = points[np.argmin(np.abs(points - np.median(points, axis=0)).sum(axis=1))]
    directions, spreads = _directions(points - origin)
    return origin, directions[:, spreads > FLAT]


def _robust(points: Floats, options: AnalysisOptions, notes: list[str]) -> _Fit:
    """The reweighted minimum volume ellipsoid of points that span their space."""
    count, dimensions = points.shape
    if not dimensions:
        return _Fit(np.zeros(0), np.zeros((0, 0)), np.zeros(0))
    half = (count + dimensions + 1) // 2
    core = points[_core(points, half, options.seed)]
    origin, basis = _span(core)
    if basis.shape[1] < dimensions:
        offsets = points - origin
        on_plane = np.linalg.norm(offsets - offsets @ basis @ basis.T, axis=1) <= THICKNESS
        notes.append(
            f"Exact fit: {on_plane.sum():,} of {count:,} rows lie in a subspace of dimension {basis.shape[1]}. "
            "The others are outliers, ranked by their distance from it."
        )
        return _robust(offsets[on_plane] @ basis, options, notes).lifted(origin, basis)
    if half >= count:
        return _moments(points)

    fit = _moments(core)
    # The quantile interpolates towards the nearest row outside the core, which among few rows may be the outlier.
    distances = fit.distances(points)
    reach = min(np.quantile(distances, half / count), 4 * np.partition(distances, half - 1)[half - 1])
    fit = fit.widened(reach / chdtri(dimensions, 1 - half / count))
    if options.small_sample:
        fit = fit.widened((1 + 15 / (count - dimensions)) ** 2)
    distances = fit.distances(points)
    kept = distances <= max(chdtri(dimensions, TEXTBOOK_LEVEL), np.partition(distances, half - 1)[half - 1])
    # The rows cut off are a Gaussian's tail, or else outliers, which must not count as a tail and inflate the fit.
    share = kept.mean() if count <= _SEARCH_ROWS else max(kept.mean(), 1 - TEXTBOOK_LEVEL)
    return _moments(points[kept]).widened(share / chdtr(dimensions + 2, chdtri(dimensions, 1 - share)))


def _core(points: Floats, half: int, seed: int) -> Ints:
    """The `half` points inside the smallest ellipsoid found."""
    too_wide = points.shape[1] > _MOST_COMPONENTS
    # Points come in principal components, so the first columns are the leading ones.
    leading = points[:, : _MOST_COMPONENTS // 2] if too_wide else points
    best = _search(leading[sample(len(points), _SEARCH_ROWS, seed)], seed)
    core = np.argpartition(best.distances(leading), half - 1)[:half]
    for _ in range(_CONCENTRATIONS if too_wide else 0):
        core = np.argpartition(_moments(points[core]).distances(points), half - 1)[:half]
    return core


def _moments(points: Floats) -> _Fit:
    centre = points.mean(axis=0)
    _, singular, axes = np.linalg.svd(points - centre, full_matrices=False)
    return _Fit(centre, axes.T, singular).widened(1 / (len(points) - 1))


def _subsets(points: Floats, seed: int) -> Ints:
    count, dimensions = points.shape
    if math.comb(count, dimensions + 1) < _ALL_SUBSETS_BELOW:
        return np.array(list(combinations(range(count), dimensions + 1)))
    keys = np.random.default_rng(seed).random((_DRAWS, count), dtype=np.float32)
    if dimensions > _BLIND_DRAWS_UP_TO:
        lengths = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        keys[::2] += lengths > np.median(lengths)  # every other draw prefers the central half
    return np.argpartition(keys, dimensions, axis=1)[:, : dimensions + 1]


def _search(points: Floats, seed: int) -> _Fit:
    """The smallest ellipsoid around half of the points, among those grown from subsets of one more than the dimension.

    A distance is linear in the products of a point's coordinates, and so are a subset's moments. Both are therefore
    one matrix product for a whole block of subsets.
    """
    count, dimensions = points.shape
    half = (count + dimensions + 1) // 2
    left, right = np.triu_indices(dimensions)
    terms = np.column_stack([points[:, left] * points[:, right], points, np.ones(count)])

    def ellipsoids(sums: Floats) -> tuple[_Fit, Floats, Floats]:
        means = sums[:, :-1] / sums[:, -1:]
        centres = means[:, len(left) :]
        covariances = np.empty((len(sums), dimensions, dimensions))
        covariances[:, right, left] = means[:, : len(left)] - centres[:, left] * centres[:, right]
        variances, axes = np.linalg.eigh(covariances, UPLO="L")
        # A flat subset is kept, as a very thin ellipsoid: it wins if half of the points share its plane.
        variances = np.maximum(variances, FLAT**2 * np.maximum(variances[:, -1:], 1))
        precisions = (axes / variances[:, None, :]) @ axes.mT
        pulls = np.einsum("bij,bj->bi", precisions, centres)
        quadratic = precisions[:, left, right] * np.where(left == right, 1, 2)
        distances = np.column_stack([quadratic, -2 * pulls, (pulls * centres).sum(axis=1)]) @ terms.T
        reach = np.partition(distances, half - 1, axis=1)[:, half - 1]
        return _Fit(centres, axes, np.sqrt(variances)), distances, reach

    subsets = _subsets(points, seed)
    finalists = []
    for block in blocks(len(subsets), max(count, (dimensions + 1) * terms.shape[1])):
        _, distances, reach = ellipsoids(terms[subsets[block]].sum(axis=1))
        fits, _, reach = ellipsoids((distances <= reach[:, None]).astype(float) @ terms)
        volumes = 2 * np.log(fits.deviations).sum(axis=1) + dimensions * np.log(np.maximum(reach, 1))
        best = np.argmin(volumes)
        finalists.append((volumes[best], _Fit(fits.centre[best], fits.axes[best], fits.deviations[best])))
    return min(finalists, key=lambda finalist: finalist[0])[1]
