"""The library's routes."""

import io
import re
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from cstd_denoising.api.errors import problems
from cstd_denoising.api.jobs import Jobs
from cstd_denoising.api.uploads import BINARY, FILE_BODY, Upload
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read
from cstd_denoising.inference.engine import Engine
from cstd_denoising.metrics import Timing
from cstd_denoising.references import ingest
from cstd_denoising.references.finder import Finder
from cstd_denoising.reports import Ingested, Reembedded
from cstd_shared import schemas
from cstd_shared.codes import RequestCode
from cstd_shared.library_codes import LibraryCode

ANY_CALL = (
    RequestCode.INVALID_REQUEST,
    RequestCode.UNAUTHORIZED,
    RequestCode.FOREIGN_ORIGIN,
    RequestCode.FOREIGN_HOST,
    LibraryCode.RETRIEVAL_UNAVAILABLE,
)
ONE_REFERENCE = problems(*ANY_CALL, LibraryCode.REFERENCE_NOT_FOUND)
EMBEDDING = (*ANY_CALL, RequestCode.BUSY, LibraryCode.NO_PRETRAINED)
WITH_A_FILE = {*RequestCode, *FileCode, *DicomCode, *EMBEDDING, LibraryCode.OTHER_EMBEDDER}
WITH_A_FILE -= {FileCode.DUPLICATE, FileCode.SIDECAR}  # Those are for a report.
FORCED = {DicomCode.LOSSY, DicomCode.VENDOR_DENOISED}


class Parameters(BaseModel):
    """A misspelt `subject` must not be taken for none."""

    model_config = ConfigDict(extra="forbid")


class Adding(Parameters):
    subject: str | None = Field(
        None,
        min_length=1,
        description="In place of the PatientID or the file's folder.",
        examples=["volunteer-7"],
    )


class Searching(Parameters):
    count: int = Field(5, ge=1, le=100, description="References for each slice.", examples=[3])
    subject: str | None = Field(
        None,
        min_length=1,
        description="Whose slices to leave out, in place of the PatientID.",
        examples=["volunteer-7"],
    )


class Removing(Parameters):
    subject: str = Field(
        min_length=1,
        description="Its name when it was added, or its label.",
        examples=["volunteer-7"],
    )


async def _no_parameters(request: Request) -> None:
    Parameters.model_validate(dict(request.query_params))


def _well_formed(
    id: Annotated[str, Path(description="The reference's id.", examples=["3f9a1c0b7d2e4a65"])],
) -> str:
    if not re.fullmatch(schemas.REFERENCE_ID, id):
        raise LibraryCode.REFERENCE_NOT_FOUND.error("A reference's id is 16 hexadecimal digits.")
    return id


Id = Annotated[str, Depends(_well_formed)]
BARE = [Depends(_no_parameters)]


def routes(engine: Engine, finder: Finder, limits: Limits, jobs: Jobs) -> APIRouter:
    router = APIRouter(prefix="/v1/references", tags=["library"], responses=problems(*ANY_CALL))
    retrieval = finder.retrieval

    @router.post(
        "",
        responses=problems(*sorted(WITH_A_FILE, key=str), LibraryCode.NO_SUBJECT),
        openapi_extra=FILE_BODY,
    )
    async def add(request: Request, query: Annotated[Adding, Query()]) -> Ingested:
        """Adds clean slices. Empty, noisy and annotated ones are left out, and counted."""
        return await jobs.on_body(
            request,
            lambda upload: ingest.add(
                engine,
                finder,
                limits,
                upload.members,
                query.subject,
                lenient=bool(upload.container),
            ),
        )

    @router.get("")
    def listing(query: Annotated[schemas.ReferenceQuery, Query()]) -> schemas.Listing:
        """Lists references, oldest first."""
        return retrieval.listing(query)

    @router.get("/subjects")
    def subjects(query: Annotated[schemas.SubjectQuery, Query()]) -> schemas.Subjects:
        """Lists subjects by their labels, oldest first, with how many references each has."""
        return retrieval.subjects(query)

    @router.delete("")
    def remove_subject(query: Annotated[Removing, Query()]) -> schemas.Removed:
        """Removes all of one subject's references."""
        return retrieval.remove_subject(query.subject)

    @router.post(
        "/search",
        responses=problems(*sorted(WITH_A_FILE - FORCED, key=str)),
        openapi_extra=FILE_BODY,
        response_model_exclude={"pictures"},
    )
    async def search(request: Request, query: Annotated[Searching, Query()]) -> schemas.Found:
        """Finds the nearest references for each slice of a file, leaving out its own patient."""

        def nearest(upload: Upload) -> schemas.Found:
            if upload.container:
                raise FileCode.UNSUPPORTED_FORMAT.error("A search takes one file.")
            scan = read(upload.members[0].read(), limits, force=True)
            return finder.search(
                scan.frames,
                query.subject or scan.subject,
                query.count,
                Timing(),
                with_pictures=False,
            )

        return await jobs.on_body(request, nearest)

    @router.post("/reembed", dependencies=BARE, responses=problems(*EMBEDDING))
    async def reembed() -> Reembedded:
        """Renews the library's vectors after the embedder has changed."""
        return Reembedded(renewed=await jobs.run(lambda: ingest.reembed(finder)))

    @router.get("/{id}", dependencies=BARE, responses=ONE_REFERENCE)
    def describe(id: Id) -> schemas.Reference:
        """Describes one reference."""
        return retrieval.describe(id)

    @router.get(
        "/{id}/image",
        response_class=Response,
        dependencies=BARE,
        responses={200: {"content": {"image/png": BINARY}}, **ONE_REFERENCE},
    )
    def image(id: Id) -> Response:
        """Shows one reference."""
        grey, file = retrieval.picture(id).pixels().clip(0, 1) * 255, io.BytesIO()
        Image.fromarray(grey.round().astype(np.uint8)).save(file, "PNG")
        return Response(file.getvalue(), media_type="image/png")

    @router.delete("/{id}", dependencies=BARE, responses=ONE_REFERENCE)
    def remove(id: Id) -> schemas.Removed:
        """Removes one reference."""
        return retrieval.remove(id)

    return router
