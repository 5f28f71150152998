"""What the service says about the files that it was sent."""

from typing import Literal

from pydantic import BaseModel, Field

from cstd_shared.errors import CstdError, PassedOver, UnsupportedFormat

REPORT = "report.json"
RetrievalStatus = Literal["used", "off", "empty", "unavailable"]
PriorStatus = Literal["used", "not_found", "not_matched"]
SeriesKind = Literal["diffusion", "time", "none"]
Source = Literal["neighbours", "guide", "prior", "volumes"]


class Entry(BaseModel):
    name: str = Field(description="The input's path in the archive, or `part-N`.")
    status: Literal["denoised", "guide", "prior", "passed_over", "refused"]
    code: str | None = Field(None, description="Why it was passed over or refused.")
    detail: str | None = None
    output: str | None = Field(None, description="The result's path in the answer.")
    source_uid: str | None = None
    result_uid: str | None = None
    sigma: float | None = Field(None, description="The noise level, in stored values.")
    references: list[str] = []
    retrieval: RetrievalStatus | None = Field(
        None, description="Why there are references, or none."
    )
    drew_on: list[Source] = Field([], description="The patient's other images that helped.")
    prior: PriorStatus | None = Field(None, description="What became of the prior, if asked for.")
    series: SeriesKind | None = Field(None, description="What a 4-D series was taken for.")
    shift: float | None = Field(None, description="The change of the tissue's mean, in percent.")
    residual: float | None = Field(
        None, description="The RMS of what was removed from the tissue, over the noise level."
    )
    held_back: float | None = Field(
        None, description="The percentage of tissue where more than noise would have been removed."
    )

    @classmethod
    def rejecting(cls, name: str, error: CstdError, source_uid: str | None = None) -> "Entry":
        sound = isinstance(error, PassedOver | UnsupportedFormat)
        return cls(
            name=name,
            status="passed_over" if sound else "refused",
            code=error.code,
            detail=error.detail,
            source_uid=source_uid,
        )


class Report(BaseModel):
    model: str
    entries: list[Entry] = Field(description="One for each input; results are in the same order.")


class Ingested(BaseModel):
    ids: list[str] = Field([], description="Of the slices that were fit for the library.")
    new: int = Field(0, description="How many of them it did not have yet.")
    left_out: dict[str, int] = Field({}, description="Counts of slices or files, by reason.")


class Reembedded(BaseModel):
    renewed: int
