"""A ranked row's causes, in words."""

from streamdetect.analysis.ranking import Row
from streamdetect.wording import counted


def reason(row: Row) -> str:
    if "cliques" in row:
        return "; ".join(
            " ".join(f"{name}={figure(value)}" for name, value in clique["values"].items())
            + f" (in {counted(clique['count'], 'row')})"
            for clique in row["cliques"]
        )
    return "; ".join(
        f"{cause['name']} is {figure(cause['value'])}"
        + ("" if cause["expected"] is None else f", expected {figure(cause['expected'])}")
        for cause in row["fields"]
    )


def figure(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return "missing" if value is None else value[:60]
    return f"{value:.0f}" if 1_000 <= abs(value) < 1e10 else f"{value:.4g}"
