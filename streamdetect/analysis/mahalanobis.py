"""Global Analysis of Fong et al.: each row's squared Mahalanobis distance under the mean and covariance of all."""

from scipy.special import betainccinv

from streamdetect.analysis.ellipsoid import classical, cut_for_tail, rows_to_fit, significance
from streamdetect.analysis.table import Table, Verdict, too_large
from streamdetect.errors import InputError
from streamdetect.limits import MAX_FIELDS
from streamdetect.settings.analysis import AnalysisOptions


def rank(table: Table, options: AnalysisOptions) -> Verdict:
    table.need("mahalanobis", rows=3)
    if len(table.fields) > MAX_FIELDS:
        raise too_large("mahalanobis", f"{MAX_FIELDS:,} fields")
    known = rows_to_fit(table.values, options.seed, table.notes)
    ellipsoid = classical(known)
    count, dimensions = len(known), max(1, ellipsoid.rank)
    if count < dimensions + 2:
        raise InputError(
            f"mahalanobis needs two more rows than fields, and has {count} rows of {len(table.fields)}; "
            "mve takes more fields than rows"
        )
    distances = ellipsoid.distances(table.values)
    # A row is part of the sample that it is measured against, so its distance is a scaled beta, not a chi-squared.
    quantile = betainccinv(dimensions / 2, (count - dimensions - 1) / 2, significance(table, options))
    cut = cut_for_tail(distances, (count - 1) ** 2 / count * quantile, ellipsoid.rank, table, options)
    return Verdict(distances, cut, lambda rows: ellipsoid.blame(table.values[rows]), ellipsoid)
