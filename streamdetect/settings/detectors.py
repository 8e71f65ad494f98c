"""The options of each streaming detector."""

from typing import Annotated, Literal

from pydantic import Field

from streamdetect.settings.base import Model, Name


class DetectorOptions(Model):
    type: str
    name: Name | None = Field(None, description="Tells apart two detectors of one type. Defaults to the type.")

    @property
    def label(self) -> str:
        return self.name or self.type


class AutoOptions(DetectorOptions):
    type: Literal["auto"] = "auto"


class MahalanobisOptions(DetectorOptions):
    type: Literal["mahalanobis"] = "mahalanobis"


AnyDetectorOptions = Annotated[AutoOptions | MahalanobisOptions, Field(discriminator="type")]
