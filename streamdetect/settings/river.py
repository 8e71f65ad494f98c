"""The river models that settings may name, each with the parameters that it takes and their bounds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamdetect.settings.base import Model

RiverModel = Literal["HalfSpaceTrees", "LODA", "LocalOutlierFactor", "OneClassSVM", "ADWIN", "KSWIN", "PageHinkley"]

_Seed = Annotated[int, Field(ge=0, lt=2**32)]
_Chance = Annotated[float, Field(ge=1e-100, lt=1)]
_Records = Annotated[int, Field(ge=1, le=10_000)]


class _HalfSpaceTrees(Model):
    n_trees: int = Field(10, ge=1, le=100)
    height: int = Field(8, ge=1, le=12)
    window_size: _Records = 250
    seed: _Seed = 0


class _Loda(Model):
    n_bins: int = Field(10, ge=2, le=256)
    n_random_cuts: int = Field(100, ge=1, le=500)
    seed: _Seed = 0


class _LocalOutlierFactor(Model):
    n_neighbors: int = Field(10, ge=1, le=50)
    window_size: int = Field(250, ge=64, le=2_000)


class _OneClassSvm(Model):
    nu: _Chance = 0.1


class _Adwin(Model):
    delta: _Chance = 0.002
    clock: _Records = 32
    max_buckets: int = Field(5, ge=2, le=100)
    min_window_length: _Records = 5
    grace_period: _Records = 10


class _Kswin(Model):
    alpha: _Chance = 1e-6  # river's 0.005 is a test on every record, and fires every few hundred on noise
    window_size: _Records = 100
    stat_size: int = Field(30, ge=2, le=1_000)
    seed: _Seed = 0

    @model_validator(mode="after")
    def _samples_fit(self) -> Self:
        if self.window_size < 2 * self.stat_size:
            raise ValueError("window_size must be at least twice stat_size")
        return self


class _PageHinkley(Model):
    min_instances: _Records = 30
    delta: float = Field(0.25, ge=0, le=100)  # in standard deviations; with river's 0.005, noise fires it
    threshold: float = Field(50.0, gt=0, le=1e6)
    alpha: float = Field(0.9999, gt=0, le=1)
    mode: Literal["up", "down", "both"] = "both"


PARAMETERS: dict[RiverModel, type[Model]] = {
    "HalfSpaceTrees": _HalfSpaceTrees,
    "LODA": _Loda,
    "LocalOutlierFactor": _LocalOutlierFactor,
    "OneClassSVM": _OneClassSvm,
    "ADWIN": _Adwin,
    "KSWIN": _Kswin,
    "PageHinkley": _PageHinkley,
}
