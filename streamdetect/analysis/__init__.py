"""Whole-table methods, which rank every row against all the others or against a reference."""

from streamdetect.analysis.entry import analyse, outliers
from streamdetect.analysis.ranking import Ranking, Row

__all__ = ["Ranking", "Row", "analyse", "outliers"]
