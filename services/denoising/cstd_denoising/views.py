"""The lines of a review, as they travel. Images are upright, and all of a series share a scale."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from cstd_denoising.reports import Entry, RetrievalStatus
from cstd_shared.schemas import Picture, Wire


class Start(Wire):
    kind: Literal["start"] = "start"
    model: str
    series: int


class SeriesView(Wire):
    kind: Literal["series"] = "series"
    label: str = Field(description="Its SeriesDescription, or the name of its first file.")
    slices: int = Field(description="How many follow.")
    retrieval: RetrievalStatus


class SliceView(Wire):
    kind: Literal["slice"] = "slice"
    name: str = Field(description="Of its file.")
    aspect: float = Field(description="A pixel's height over its width.")
    unit: float = Field(description="The stored values that 1 stands for in its pictures.")
    source: Picture
    denoised: Picture
    noise: Picture = Field(description="The noise level, at a sixteenth of the size.")
    attention: Picture | None = Field(description="S, at a quarter of the size.")
    references: list[str]
    drew_on: list[str]
    sigma_before: float = Field(description="The noise level, in stored values.")
    sigma_after: float = Field(description="What the same estimator finds in the result.")


class Skipped(Wire):
    kind: Literal["skipped"] = "skipped"
    entry: Entry


View = Annotated[Start | SeriesView | SliceView | Skipped, Field(discriminator="kind")]
VIEWS: TypeAdapter[View] = TypeAdapter(View)
