"""The four labelled suites, and how each is measured. Rows count from 0."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from streamdetect import Pipeline
from streamdetect.records.decoder import Decoder

_SKAB_TRAINING = 400
_TABULAR_WARM_UP = 500
_TCPD_MARGIN = 5


class Outcome(NamedTuple):
    """What the defaults said of one series, and its labels."""

    score: np.ndarray
    anomaly: np.ndarray
    opened: set[int]
    changes: set[int]
    truth: Any


def outcomes(folder: Path) -> Iterator[Outcome]:
    for name, truth in json.loads((folder / "labels.json").read_text()).items():
        pipeline = Pipeline({"freeze_after": _SKAB_TRAINING} if folder.name == "skab" else {})
        batch, _ = Decoder(pipeline.settings).body((folder / f"{name}.csv").read_bytes(), "text/csv")
        result = pipeline.process(batch)
        raised = [alert for alert in result.alerts if alert["state"] != "resolved"]
        opened = {alert["seq"] for alert in raised if alert["state"] == "open"}
        changes = {alert["start_seq"] for alert in raised if alert["kind"] == "change"}
        yield Outcome(result.scores["auto"].score, result.scores["auto"].anomaly, opened, changes, truth)


def nab(series: Sequence[Outcome]) -> float:
    """NAB's standard profile: the earliest alert in each window earns up to 2, and any outside costs up to 0.11."""
    total = 0.0
    for each in series:
        rows = sorted(row for row in each.opened if row >= min(int(0.15 * len(each.score)), 750))
        for first, last in each.truth:
            if inside := [row for row in rows if first <= row <= last]:
                total += 1 + np.tanh(2.5 * (last - inside[0] + 1) / (last - first + 1)) / np.tanh(2.5)
        for row in rows:
            first, last = max((window for window in each.truth if window[0] <= row), default=(-np.inf, -1))
            if row > last:
                total -= 0.11 * (np.tanh(2.5 * (row - last) / (last - first)) if last >= 0 else 1)
    return 50 * total / sum(len(each.truth) for each in series)


def tcpd(series: Sequence[Outcome]) -> float:
    """F1 of the changes' starts: precision against all annotators together, recall against each. Row 0 counts."""

    def matches(truth: set[int], found: set[int]) -> int:
        left = set(found)
        for row in sorted(truth):
            nearest = min(left, key=lambda other, row=row: (abs(other - row), other), default=np.inf)
            if abs(nearest - row) <= _TCPD_MARGIN:
                left.remove(nearest)
        return len(found) - len(left)

    def f1(each: Outcome) -> float:
        found, annotators = {0} | each.changes, [{0, *rows} for rows in each.truth]
        precision = matches(set().union(*annotators), found) / len(found)
        recall = np.mean([matches(rows, found) / len(rows) for rows in annotators])
        return 2 * precision * recall / (precision + recall)

    return float(np.mean(list(map(f1, series))))


def skab(series: Sequence[Outcome]) -> float:
    flagged, faulty = _skab_rows(series)
    return 2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum())


def skab_false_alarms(series: Sequence[Outcome]) -> float:
    flagged, faulty = _skab_rows(series)
    return flagged[~faulty].mean()


def _skab_rows(series: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    rows = np.hstack([[each.anomaly[_SKAB_TRAINING:], _labels(each)[_SKAB_TRAINING:]] for each in series])
    return rows[0], rows[1]


def tabular(series: Sequence[Outcome]) -> float:
    rows = slice(_TABULAR_WARM_UP, None)
    return float(np.mean([average_precision_score(_labels(each)[rows], each.score[rows]) for each in series]))


def _labels(outcome: Outcome) -> np.ndarray:
    return np.isin(np.arange(len(outcome.score)), outcome.truth)


MEASURES: dict[str, Callable[[Sequence[Outcome]], float]] = {each.__name__: each for each in (nab, tcpd, skab, tabular)}
