"""The lines of a review, as they travel. Images are upright, and all of a series share a scale."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from cstd_denoising.reports import Entry, PriorStatus, RetrievalStatus, SeriesKind
from cstd_shared.schemas import Picture, Wire


class Announced(Wire):
    name: str = Field(description="What to call it as a `prior` or a `guide`.")
    file: str = Field(description="The name of its first file.")
    files: int


class Start(Wire):
    kind: Literal["start"] = "start"
    model: str
    series: int
    contents: list[Announced] = Field(
        description="The series to come. The review is whole once each of their files has been "
        "skipped, or belongs to a series whose slices have all come."
    )


class SeriesView(Wire):
    kind: Literal["series"] = "series"
    label: str = Field(description="Its SeriesDescription, or the name of its first file.")
    name: str = Field(description="As in `contents`.")
    files: int = Field(description="How many of its files were read.")
    slices: int = Field(description="How many follow.")
    positions: int = Field(description="At how many places in the patient they lie.")
    volumes: int = Field(description="The most time points, directions or echoes at one place.")
    retrieval: RetrievalStatus
    prior: PriorStatus | None = Field(description="What became of the prior, if asked for.")
    taken_for: SeriesKind | None = Field(description="What a 4-D series was taken for.")


class SliceView(Wire):
    kind: Literal["slice"] = "slice"
    name: str = Field(description="Of its file.")
    position: int = Field(description="From 0, in anatomical order.")
    volume: int = Field(description="From 0, in order of acquisition.")
    aspect: float = Field(description="A pixel's height over its width.")
    unit: float = Field(description="The stored values that 1 stands for in its pictures.")
    source: Picture
    denoised: Picture
    noise: Picture = Field(description="The noise level, at a sixteenth of the size.")
    attention: Picture | None = Field(
        description="S, at a quarter of the size. None unless a reference or the prior matched."
    )
    prior: Picture | None = Field(
        description="The prior as it was laid over this slice, with bright tissue at 1."
    )
    references: list[str]
    drew_on: list[str]
    sigma_before: float = Field(description="The noise level, in stored values.")
    sigma_after: float = Field(description="What the same estimator finds in the result.")
    shift: float = Field(description="The change of the tissue's mean, in percent.")
    residual: float = Field(description="The RMS of what was removed, over the noise level.")
    held_back: float = Field(description="The percentage of tissue where cstd held back.")


class Skipped(Wire):
    kind: Literal["skipped"] = "skipped"
    entry: Entry


View = Annotated[Start | SeriesView | SliceView | Skipped, Field(discriminator="kind")]
VIEWS: TypeAdapter[View] = TypeAdapter(View)
