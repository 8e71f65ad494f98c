"""What the report says in words."""

from collections import Counter
from datetime import datetime, tzinfo

from streamdetect.analysis import Ranking, Row, ocsvm
from streamdetect.analysis.wording import reason
from streamdetect.report.figures import blame_counts
from streamdetect.report.series import Series
from streamdetect.wording import SHORT_LIST, counted, listed

_HOW = {
    "mve": "far from the bulk of the rows",
    "mahalanobis": "far from the mean of the rows",
    "lof": "in a sparser place than the rows nearby",
    "distance": "far from nearly all other rows",
    "grubbs": "extreme in one field",
    "robust_z": "far from the median of a field",
    "ocsvm": "unlike the reference rows",
    "molic": "an unlikely combination of categories",
    "angles": "at the edge of the cloud of rows",
    "projections": "a rare combination of values",
    "birch": "far from every cluster",
}
_KINDS = {"outlier": "outlier", "change": "change point", "stuck": "stuck value", "invalid": "invalid value"}


def local_time(time: str | None, zone: tzinfo) -> str:
    if time is None:
        return ""
    return datetime.fromisoformat(time).astimezone(zone).replace(tzinfo=None).isoformat(" ", "seconds")


def paragraphs(ranking: Ranking, rows: list[Row], series: Series | None, zone: tzinfo) -> list[str]:
    said = [_of_ranking(ranking, rows, zone)]
    if isinstance(details := ranking.details, ocsvm.Details):
        said.append(_of_novelty(details))
    return said if series is None else [*said, _of_series(series, zone)]


def _of_ranking(ranking: Ranking, rows: list[Row], zone: tzinfo) -> str:
    flagged, first = int(ranking.outlier.sum()), rows[0]
    how, total = _HOW.get(ranking.method, "unlike the others"), counted(len(ranking), "row")
    if flagged:
        share = f"{100 * flagged / len(ranking):.3g}%"
        opening = f"{flagged:,} of {total} ({share}) {'is an outlier' if flagged == 1 else 'are outliers'}: {how}."
    else:
        opening = f"None of the {total} is an outlier."
    about = ", ".join(filter(None, [first["name"], local_time(first["time"], zone)]))
    strangest = f"The strangest is row {first['row']:,}{f' ({about})' if about else ''}"
    sentences = [opening, f"{strangest}, where {why}." if (why := reason(first)) else f"{strangest}."]
    if (blamed := blame_counts(rows)).total() > 2 and len(ranking.fields) > 1:
        name, count = blamed.most_common(1)[0]
        sentences.append(f"The field most often responsible is {name}, in {count} of the top {blamed.total()}.")
    return " ".join(sentences)


def _of_novelty(details: ocsvm.Details) -> str:
    said = f"At nu = {details.nu:g}, {details.false_alarm_rate:.0%} of held-out reference rows are flagged by mistake."
    for point in details.curve:
        if point.nu == details.nu:
            said += (
                f" By the labels, {point.normal_accuracy:.0%} of the normal rows are accepted"
                f" and {point.novel_accuracy:.0%} of the novel ones rejected."
            )
    return said


def _of_series(series: Series, zone: tzinfo) -> str:
    opening = "Scored in order, as a live stream would be, the rows"
    if series.keys > 1:
        opening += f" of {series.keys:,} series"
    if not series.incidents:
        short = f" Scores begin after {counted(series.warm_up_left, 'more row')}." if series.warm_up_left else ""
        return f"{opening} raise no incident.{short}"
    kinds = Counter(_KINDS.get(each.last["kind"], each.last["kind"]) for each in series.incidents)
    parts = listed([counted(count, kind) for kind, count in kinds.most_common()], SHORT_LIST)
    worst = series.incidents[0].first
    when = local_time(worst["time"], zone) or f"row {worst['seq'] + 1:,}"
    where = "" if worst["key"] is None else f" in {worst['key']}"
    return (
        f"{opening} raise {counted(len(series.incidents), 'incident')}: {parts}. "
        f"The most severe comes at {when}{where}: {worst['message']}."
    )
