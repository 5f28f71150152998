"""What travels between the services, and the library as clients see it."""

import hashlib
from datetime import datetime
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

DIMENSIONS = 2048
MOST_AT_ONCE = 256
REFERENCE_ID = "[0-9a-f]{16}"
LABEL_DIGITS = 12  # Of a subject's hash. So many that no PatientID is mistaken for a label.


class Wire(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def _check_vector(content: bytes) -> bytes:
    if len(content) != 4 * DIMENSIONS or not np.isfinite(np.frombuffer(content, "<f4")).all():
        raise ValueError(f"a vector is {DIMENSIONS} finite little-endian float32 values")
    return content


Vector = Annotated[bytes, AfterValidator(_check_vector)]


class Picture(Wire):
    """An upright image with bright tissue at 1: little-endian float16, in URL-safe base64."""

    rows: int = Field(gt=0)
    columns: int = Field(gt=0)
    content: bytes

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.content) != 2 * self.rows * self.columns:
            raise ValueError("content must hold rows × columns float16 values")
        return self

    @property
    def id(self) -> str:
        return hashlib.sha256(b"%d " % self.rows + self.content).hexdigest()[:16]

    @classmethod
    def of(cls, pixels: NDArray[np.float32]) -> Self:
        rows, columns = pixels.shape
        return cls(rows=rows, columns=columns, content=pixels.astype("<f2").tobytes())

    def pixels(self) -> NDArray[np.float32]:
        return np.frombuffer(self.content, "<f2").reshape(self.rows, -1).astype(np.float32)


class NewReference(Wire):
    subject: str = Field(min_length=1)
    picture: Picture
    vector: Vector


class Addition(Wire):
    embedder: str
    references: list[NewReference] = Field(max_length=MOST_AT_ONCE)


class Added(Wire):
    ids: list[str] = Field(description="One for each slice that was sent.")
    new: int = Field(description="How many of them the library did not have yet.")


class Reference(Wire):
    id: str = Field(description="Derived from the pixels.")
    subject: str = Field(description="A keyed hash, the same for all slices of one subject.")
    rows: int
    columns: int
    added: datetime


class Paging(Wire):
    model_config = ConfigDict(extra="forbid")

    after: int = Field(
        0,
        ge=0,
        le=1 << 62,
        description="The `next` of the page before. It keeps its place when the library changes.",
        examples=[1207],
    )
    limit: int = Field(100, ge=0, le=1000, description="How many to list.", examples=[20])


class ReferenceQuery(Paging):
    offset: int = Field(0, ge=0, le=1 << 40, description="How many to skip.", examples=[100])
    subject: str | None = Field(
        None,
        min_length=1,
        description="Only this subject's, by its name or its label.",
        examples=["volunteer-7"],
    )


class SubjectQuery(Paging):
    subject: str | None = Field(
        None,
        min_length=1,
        description="Only the subject with this whole name, and those whose label begins so.",
        examples=["volunteer-7"],
    )


class Page(Wire):
    total: int = Field(description="On all pages together.")
    offset: int = Field(description="How many come before this page.")
    next: int | None = Field(description="The `after` of the next page, if there is one.")


class Listing(Page):
    embedder: str | None
    references: list[Reference]


class Subject(Wire):
    subject: str = Field(description="The keyed hash of its name, which is itself not stored.")
    label: str = Field(description="The start of that hash, by which people tell subjects apart.")
    references: int
    added: datetime = Field(description="When its first reference was.")


class Subjects(Page):
    references: int = Field(description="Of the subjects on all pages together.")
    subjects: list[Subject]


class Removed(Wire):
    removed: int


class Search(Wire):
    embedder: str
    vectors: list[Vector] = Field(min_length=1, max_length=MOST_AT_ONCE)
    count: int = Field(1, ge=1, le=100)
    subject: str | None = None
    """Only this subject's slices are searched, and then exactly, in a library of any size."""
    not_subject: str | None = None
    with_pictures: bool = False


class Hit(Wire):
    id: str
    distance: float = Field(description="Euclidean, between vectors of length 1.")


class Found(Wire):
    hits: list[list[Hit]] = Field(description="For each slice of the query, nearest first.")
    pictures: dict[str, Picture] = {}
    library_is_empty: bool = Field(False, description="Whether it has no slice of any subject.")


class Emptiness(Wire):
    library_is_empty: bool


class Renewal(Wire):
    """One round of re-embedding: the vectors made since the last round."""

    embedder: str
    vectors: dict[str, Vector] = {}


class Outstanding(Wire):
    pictures: dict[str, Picture]
    """Some that still lack a vector. None left means that the library has switched."""
