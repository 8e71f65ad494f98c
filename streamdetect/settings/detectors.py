"""The options of each streaming detector."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamdetect.limits import MAX_WINDOW
from streamdetect.settings.base import Model, Name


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

    default_window: ClassVar[int] = 1000

    scope: Literal["cumulative", "sliding"] = Field("cumulative", description="Giving a window makes it sliding.")
    window: int | None = Field(None, ge=10, le=MAX_WINDOW, description="The records in the sliding scope.")

    @property
    def size(self) -> int:
        return self.window or self.default_window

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


AnyDetectorOptions = Annotated[AutoOptions | MahalanobisOptions, Field(discriminator="type")]
