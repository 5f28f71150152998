"""What the service says about the files that it was sent."""

from typing import Literal

from pydantic import BaseModel, Field

from cstd_shared.errors import CstdError, PassedOver, UnsupportedFormat

REPORT = "report.json"
RetrievalStatus = Literal["used", "off", "empty", "unavailable"]


class Entry(BaseModel):
    name: str = Field(description="The input's path in the archive, or `part-N`.")
    status: Literal["denoised", "guide", "passed_over", "refused"]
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
    drew_on: list[Literal["neighbours", "guide"]] = []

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
