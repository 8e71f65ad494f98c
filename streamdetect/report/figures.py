"""The numbers behind the report's figures of a ranking. `web/figures.js` draws them."""

from collections import Counter
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.special import chdtri

from streamdetect.analysis import Ranking, Row, analyse, molic, mve, ocsvm
from streamdetect.analysis.ellipsoid import TEXTBOOK_LEVEL, Ellipsoid
from streamdetect.analysis.table import sample
from streamdetect.arrays import Floats, Ints
from streamdetect.errors import InputError
from streamdetect.records.batch import Batch
from streamdetect.settings.analysis import AnalysisOptions
from streamdetect.wording import SHORT_LIST, listed

_MOST_FIELDS = 12
_ORDINARY_POINTS = 2_500
_FLAGGED_POINTS = 800
_BOX_POINTS = 60  # on each side
_HISTOGRAM_BARS = 50
_MOST_NODES = 80


def figures(ranking: Ranking, rows: list[Row], pair: list[str] | None) -> dict[str, Any]:
    """Those that suit the method. `pair` names the fields of the regression plot."""
    details = ranking.details
    if isinstance(details, molic.Details):
        if pair:
            raise InputError("--plot needs numeric fields, and these were ranked as categories")
        return {"scores": _scores(ranking, details.null), "graph": _graph(ranking, details, rows)}
    columns = _chosen_columns(ranking, rows, pair or [])
    points = _chosen_points(ranking)
    found = {
        "scores": _scores(ranking),
        "boxes": [_box(ranking.fields[column], ranking.values[:, column]) for column in columns],
        "points": {"row": (ranking.index[points] + 1).tolist(), "outlier": ranking.outlier[points].tolist()},
    }
    if isinstance(details, ocsvm.Details) and details.curve:
        found["curves"] = {"nu": details.nu, "points": [point._asdict() for point in details.curve]}
    return found | (_ellipsoid_figures(ranking, columns, points, pair) if len(columns) > 1 else {})


def blame_counts(rows: list[Row]) -> Counter[str]:
    """How often each field is the one most responsible for an outlier."""
    return Counter(cause["name"] for row in rows if row["outlier"] for cause in row["fields"][:1])


def _chosen_columns(ranking: Ranking, rows: list[Row], pair: list[str]) -> list[int]:
    for name in pair:
        if name not in ranking.fields:
            raise InputError(
                f"--plot names {name!r}, but the fields analysed are {listed(ranking.fields, SHORT_LIST)}", field=name
            )
    blamed = [cause["name"] for row in rows for cause in row["fields"][:1]]
    names = list(dict.fromkeys([*pair, *blamed, *ranking.fields[:_MOST_FIELDS]]))[:_MOST_FIELDS]
    return sorted(map(ranking.fields.index, names))


def _chosen_points(ranking: Ranking) -> Ints:
    ordinary = np.flatnonzero(~ranking.outlier)
    flagged = ranking.order(min(_FLAGGED_POINTS, int(ranking.outlier.sum())))
    return np.append(ordinary[sample(len(ordinary), _ORDINARY_POINTS, 0)], flagged)


def _box(name: str, values: Floats) -> dict[str, Any]:
    """Tukey's: the whiskers end at the last values within 1.5 boxes of the box."""
    values = np.sort(values[~np.isnan(values)])
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    begin, end = values.searchsorted(q1 - 1.5 * (q3 - q1)), values.searchsorted(q3 + 1.5 * (q3 - q1), "right")
    sides = [np.unique(side) for side in (values[:begin], values[end:]) if len(side)]
    # Evenly spaced by value, which keeps the extremes and the isolated points.
    spread = [side[np.unique(side.searchsorted(np.linspace(side[0], side[-1], _BOX_POINTS)))] for side in sides]
    return {
        "name": name,
        "summary": [float(values[begin]), q1, median, q3, float(values[end - 1])],
        "beyond": int(begin + len(values) - end),
        "points": [value for side in spread for value in side.tolist()],
    }


def _scores(ranking: Ranking, simulated: Floats | None = None) -> dict[str, Any]:
    """A histogram. Scores that span many powers of ten get bars of equal ratio."""
    score = ranking.score
    both = np.concatenate([score, [ranking.threshold], [] if simulated is None else simulated])
    is_log = bool(both.min() >= 0 and both.max() > 30 * np.median(score) > 0)
    if is_log:
        edges = np.geomspace(max(both.min(), np.median(score) / 100), both.max(), _HISTOGRAM_BARS + 1)
    else:
        edges = np.histogram_bin_edges(both, _HISTOGRAM_BARS)

    def counts(scores: Floats) -> Ints:
        return np.histogram(scores.clip(edges[0], edges[-1]), edges)[0]

    return {
        "log": is_log,
        "edges": edges.tolist(),
        "ordinary": counts(score[~ranking.outlier]).tolist(),
        "flagged": counts(score[ranking.outlier]).tolist(),
        "simulated": None if simulated is None else (counts(simulated) * len(score) / len(simulated)).tolist(),
        "threshold": ranking.threshold,
    }


def _ellipsoid_figures(ranking: Ranking, columns: list[int], points: Ints, pair: list[str] | None) -> dict[str, Any]:
    names = [ranking.fields[column] for column in columns]
    fit = ranking
    if not (isinstance(fit.details, mve.Details) and fit.details.classical):
        try:
            fit = analyse(Batch(tuple(names), ranking.values[:, columns]), AnalysisOptions(method="mve"))
        except InputError:  # too few rows, so the points are drawn without ellipses
            fit = ranking
    values = ranking.values[points]
    regression: dict[str, Any] = {"fields": names, "values": values[:, columns].T.tolist(), "pair": pair or names[:2]}
    if not isinstance(fit.details, mve.Details) or (classical := fit.details.classical) is None:
        return {"regression": regression}

    robust, within = fit.details.robust, [fit.fields.index(name) for name in names]
    regression |= {"robust": _shape(robust, within), "classical": _shape(classical, within)}
    regression |= {"radius": float(chdtri(2, TEXTBOOK_LEVEL)) ** 0.5}
    if pair is None:
        regression["pair"] = [names[index] for index in _best_correlated(np.array(regression["robust"]["covariance"]))]
    fitted = values if fit is ranking else values[:, columns]
    distances = {
        "fields": len(fit.fields),
        "robust": np.sqrt(robust.distances(fitted)).round(3).tolist(),
        "classical": np.sqrt(classical.distances(fitted)).round(3).tolist(),
        "cut": fit.threshold**0.5,
    }
    return {"regression": regression, "distances": distances}


def _shape(ellipsoid: Ellipsoid, columns: list[int]) -> dict[str, Any]:
    covariance = ellipsoid.covariance[np.ix_(columns, columns)]
    return {"centre": ellipsoid.centre[columns].tolist(), "covariance": covariance.tolist()}


def _best_correlated(covariance: Floats) -> list[int]:
    deviations = np.sqrt(covariance.diagonal())
    with np.errstate(divide="ignore", invalid="ignore"):
        strength = np.nan_to_num(np.abs(covariance / np.outer(deviations, deviations)), posinf=0)
    rows, columns = np.triu_indices(len(strength), 1)
    best = strength[rows, columns].argmax()
    return [int(rows[best]), int(columns[best])]


def _graph(ranking: Ranking, details: molic.Details, rows: list[Row]) -> dict[str, Any]:
    blamed = blame_counts(rows)
    linked = [name for edge in details.edges for name in edge]
    names = list(dict.fromkeys([*blamed, *linked, *ranking.fields]))[:_MOST_NODES]
    place = {name: index for index, name in enumerate(names)}
    edges = np.array([(place[a], place[b]) for a, b in details.edges if a in place and b in place], int).reshape(-1, 2)
    x, y = _layout(len(names), edges).round(3).T.tolist()
    return {"names": names, "x": x, "y": y, "edges": edges.tolist(), "blamed": [blamed[name] for name in names]}


def _layout(count: int, edges: Ints) -> Floats:
    """Stress majorisation: places whose distances come close to those along the graph."""
    hops = shortest_path(coo_array((np.ones(len(edges)), edges.T), (count, count)).tocsr(), directed=False)
    hops[np.isinf(hops)] = max(hops[np.isfinite(hops)].max() / 2, 1) + 1
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    places: Floats = np.random.default_rng(0).normal(size=(count, 2))
    for _ in range(300):
        apart = np.linalg.norm(places[:, None] - places, axis=2)
        pull = weights * np.divide(hops, apart, out=np.zeros_like(hops), where=apart > 0)
        places = inverse @ (np.diag(pull.sum(axis=1)) - pull) @ places
    turned: Floats = places @ np.linalg.svd(places)[2].T  # so that its long side lies across the page
    return turned
