"""The options of each streaming detector."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from streamdetect.limits import MAX_FIELDS, MAX_WINDOW
from streamdetect.settings.base import Model, Name
from streamdetect.settings.river import PARAMETERS, RiverModel

MAX_COMPONENTS = 8
MAX_ORDER = 8
_DEFAULT_SIZE = 1000
_MAX_NEIGHBOURHOOD = 20_000  # records that a method may compare each record with

Discount = Annotated[float, Field(ge=1e-6, le=0.1, description="The newest record's weight; memory is its inverse.")]
Components = Annotated[int, Field(ge=1, le=MAX_COMPONENTS, description="Gaussians in a mixture.")]
Learner = Literal["mixture", "sdar"]


class DetectorOptions(Model):
    type: str
    name: Name | None = Field(None, description="Tells apart two detectors of one type. Defaults to the type.")

    @property
    def label(self) -> str:
        return self.name or self.type


class AutoOptions(DetectorOptions):
    type: Literal["auto"] = "auto"


class ScopedOptions(DetectorOptions):
    """Options of a method that compares a record with all earlier ones, or with the latest."""

    scope: Literal["cumulative", "sliding"] = Field("cumulative", description="Giving a window makes it sliding.")
    window: int | None = Field(None, ge=10, le=MAX_WINDOW, description="The records in the sliding scope.")

    @property
    def size(self) -> int:
        return self.window or _DEFAULT_SIZE

    @model_validator(mode="before")
    @classmethod
    def _window_implies_sliding(cls, given: Any) -> Any:
        return {"scope": "sliding", **given} if isinstance(given, dict) and given.get("window") is not None else given

    @field_validator("scope", mode="before")
    @classmethod
    def _not_global(cls, scope: object) -> object:
        if scope == "global":
            raise ValueError(
                "the global scope needs hindsight, so it is not a detector: "
                "use GET /v1/streams/{name}/outliers or `streamdetect outliers`"
            )
        return scope

    @model_validator(mode="after")
    def _window_needs_sliding(self) -> Self:
        if self.window is not None and self.scope != "sliding":
            raise ValueError('a window needs "scope": "sliding"')
        return self


class MahalanobisOptions(ScopedOptions):
    type: Literal["mahalanobis"] = "mahalanobis"


class GrubbsOptions(ScopedOptions):
    type: Literal["grubbs"] = "grubbs"


class SampledOptions(ScopedOptions):
    """Options of a method that keeps the records themselves, and so cannot keep all of them."""

    sample: int = Field(
        _DEFAULT_SIZE,
        ge=32,
        le=_MAX_NEIGHBOURHOOD,
        description="The cumulative scope is exact up to this many records, and then keeps a uniform sample.",
    )

    @property
    def size(self) -> int:
        return super().size if self.scope == "sliding" else self.sample


class RobustZOptions(SampledOptions):
    type: Literal["robust_z"] = "robust_z"


class NeighbourOptions(SampledOptions):
    window: int | None = Field(None, ge=16, le=_MAX_NEIGHBOURHOOD, description="The records in the sliding scope.")
    standardize: bool = Field(True, description="Measure each field in its standard deviations, not its own units.")


class LofOptions(NeighbourOptions):
    type: Literal["lof"] = "lof"
    neighbors: int = Field(20, ge=1, le=100)

    @model_validator(mode="after")
    def _has_neighbours(self) -> Self:
        if self.neighbors >= self.size:
            raise ValueError(f"{self.neighbors} neighbors need a window or sample of more than {self.neighbors}")
        return self


class DistanceOptions(NeighbourOptions):
    type: Literal["distance"] = "distance"
    fraction: float = Field(0.99, ge=0.5, le=1, description="An outlier has this share of the records beyond it.")
    distance: float | None = Field(
        None, gt=0, le=1e100, description="Learnt by default. Giving one turns the default of `standardize` off."
    )

    @model_validator(mode="before")
    @classmethod
    def _distance_is_in_own_units(cls, given: Any) -> Any:
        fixed = isinstance(given, dict) and given.get("distance") is not None
        return {"standardize": False, **given} if fixed else given


class SdemOptions(DetectorOptions):
    components: Components = 3
    discount: Discount = 0.001
    alpha: float = Field(1.0, ge=0.01, le=5, description="Each component keeps alpha * discount of an equal share.")
    score: Literal["log_loss", "hellinger"] = "log_loss"


class MixtureOptions(SdemOptions):
    type: Literal["mixture"] = "mixture"


class SmartSifterOptions(SdemOptions):
    type: Literal["smartsifter"] = "smartsifter"
    components: Components = 2
    categorical: tuple[Name, ...] | None = Field(
        None, min_length=1, max_length=MAX_FIELDS, description="By default, all text fields but the keys."
    )
    cells: int = Field(32, ge=2, le=1024, description="Combinations of categories told apart; one is for the rest.")
    histogram_discount: Discount = 0.0003
    beta: float = Field(0.5, ge=1e-6, le=100, description="The count that every cell starts with.")


class ChangeFinderOptions(DetectorOptions):
    type: Literal["changefinder"] = "changefinder"
    learner: Learner = "mixture"
    second_learner: Learner | None = Field(None, description="Of the second stage. By default, that of the first.")
    discount: Discount = 0.005
    components: Components = 3
    order: int = Field(2, ge=1, le=MAX_ORDER, description="Lags in SDAR.")
    smoothing: int = Field(5, ge=1, le=250, description="Records over which the first stage's loss is averaged.")
    second_smoothing: int = Field(5, ge=1, le=250, description="The same for the second stage.")


class RiverOptions(DetectorOptions):
    type: Literal["river"] = "river"
    model: RiverModel = "HalfSpaceTrees"
    params: dict[str, Any] = Field({}, validate_default=True, description="The model's own, by river's names.")

    @field_validator("params")
    @classmethod
    def _fit_the_model(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return PARAMETERS[info.data["model"]].model_validate(params).model_dump() if "model" in info.data else params


AnyDetectorOptions = Annotated[
    AutoOptions
    | MahalanobisOptions
    | MixtureOptions
    | ChangeFinderOptions
    | SmartSifterOptions
    | LofOptions
    | DistanceOptions
    | GrubbsOptions
    | RobustZOptions
    | RiverOptions,
    Field(discriminator="type"),
]
