"""The options of whole-table analysis, the same in Python, on the command line and over HTTP."""

import re
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from streamdetect.settings.base import Model, Name

Method = Literal[
    "mve", "mahalanobis", "lof", "distance", "grubbs", "robust_z", "ocsvm", "molic", "angles", "projections", "birch"
]
Search = Literal["forward", "backward", "tree", "tree_forward", "empty"]

# The methods that each option means something to. Giving it to another is an error, as it would do nothing.
METHODS_OF: dict[str, tuple[Method, ...]] = {
    "level": ("mve", "mahalanobis", "grubbs", "ocsvm", "molic"),
    "small_sample": ("mve",),
    "neighbours": ("lof", "angles"),
    "standardise": ("lof", "distance", "angles", "birch"),
    "radius": ("distance", "birch"),
    "fraction": ("distance",),
    "reference_where": ("ocsvm", "molic"),
    "label": ("ocsvm",),
    "novel": ("ocsvm",),
    "nu": ("ocsvm",),
    "kernel": ("ocsvm",),
    "scale_on": ("ocsvm",),
    "graph": ("molic",),
    "groups": ("molic",),
    "penalty": ("molic",),
    "ranges": ("projections",),
    "dimensions": ("projections",),
}


class Condition(NamedTuple):
    field: str
    operator: str
    value: str


def condition(text: str) -> Condition:
    if not (match := re.fullmatch(r"([^=<>]+?)(!=|<=|>=|=|<|>)(.*)", text, re.DOTALL)):
        raise ValueError(f"write a filter like host=web-1, state!=idle or cpu>90, not {text!r}")
    return Condition(match[1].strip(), match[2], match[3].strip())


def _checked(text: str) -> str:
    condition(text)
    return text


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _split(given: object) -> object:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


def _not_a_bare_date(given: object) -> object:
    if isinstance(given, str) and re.fullmatch(r"\d{4}|\d{8}", given):  # or it would count as seconds since 1970
        raise ValueError(f"write a time like 2026-03-01 or 2026-03-01T10:00, not {given!r}")
    return given


Time = Annotated[datetime, BeforeValidator(_not_a_bare_date)]
Names = Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(_split)]
_Filter = Annotated[str, Field(max_length=4_096), AfterValidator(_checked)]
Filters = Annotated[tuple[_Filter, ...], Field(max_length=100), BeforeValidator(_listed)]


class AnalysisOptions(Model):
    """Which rows and fields to analyse, and how. All of it is optional."""

    method: Method | None = Field(None, description="By default mve for numbers and molic for categories.")
    fields: Names | None = Field(None, description="The fields to analyse, separated by commas.")
    exclude: Names | None = Field(None, description="Fields to leave out, separated by commas.")
    name_field: Name | None = Field(None, description="The field that names a row. By default an identifier or key.")
    where: Filters = Field((), description="Keep the rows that match, like host=web-1 or cpu>90. Repeatable.")
    since: Time | None = Field(None, description="Keep the rows from this time on.")
    until: Time | None = Field(None, description="Keep the rows before this time.")
    threshold: float | None = Field(None, description="Flag the scores above this, in place of the method's own cut.")
    level: float | None = Field(None, ge=1e-12, le=0.5, description="The significance level of the method's test.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds every sample and simulation.")

    small_sample: bool = Field(True, description="Widen the ellipsoid when there are few rows for the fields.")
    neighbours: int = Field(20, ge=2, le=200, description="How many of the nearest rows a row is compared with.")
    standardise: bool = Field(True, description="Divide each field by its robust spread before measuring distances.")
    radius: float | None = Field(None, gt=0, le=1e50, description="What counts as near. By default from the data.")
    fraction: float | None = Field(None, gt=0, lt=1, description="The share of rows that lie far from an outlier.")

    reference_where: Filters = Field((), description="Keep the reference rows that match. Repeatable.")
    label: Name | None = Field(None, description="The field with each row's true class, for a sweep over nu.")
    novel: Names | None = Field(None, description="The labels that are novel. By default those the reference lacks.")
    nu: float | None = Field(None, ge=1e-4, le=0.99, description="Bounds the share of reference rows left outside.")
    kernel: Literal["rbf", "linear"] = Field("rbf", description="The kernel of the support vector machine.")
    scale_on: Literal["reference", "all"] = Field("reference", description="The rows that set each field's scale.")

    graph: Search = Field("forward", description="How the graph of dependencies between fields is selected.")
    groups: tuple[Names, ...] = Field((), description="Fields that depend only on each other, like a,b,c. Repeatable.")
    penalty: float = Field(0.5, ge=0, le=1, description="The cost of an edge, from 0 (AIC) to 1 (BIC).")

    ranges: int | None = Field(None, ge=2, le=20, description="How many ranges each field is cut into.")
    dimensions: int = Field(2, ge=2, le=4, description="How many fields a projection has.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        grouped = [name for group in self.groups for name in group]
        for option, names in (("fields", self.fields or ()), ("groups", grouped)):
            if len(set(names)) < len(names):
                raise ValueError(f"{option} must not name a field twice")
        if self.novel and not self.label:
            raise ValueError("novel needs label, the field that holds those values")
        return self
