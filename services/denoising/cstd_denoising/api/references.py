"""The library's routes."""

import io
import re
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from PIL import Image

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


def _well_formed(
    id: Annotated[str, Path(description="The reference's id.", examples=["3f9a1c0b7d2e4a65"])],
) -> str:
    if not re.fullmatch(schemas.REFERENCE_ID, id):
        raise LibraryCode.REFERENCE_NOT_FOUND.error("A reference's id is 16 hexadecimal digits.")
    return id


Id = Annotated[str, Depends(_well_formed)]
GivenSubject = Annotated[
    str | None,
    Query(
        min_length=1,
        description="In place of the PatientID or the file's folder.",
        examples=["volunteer-7"],
    ),
]


def routes(engine: Engine, finder: Finder, limits: Limits, jobs: Jobs) -> APIRouter:
    router = APIRouter(
        prefix="/v1/references", tags=["library"], responses=problems(*RequestCode, *LibraryCode)
    )
    retrieval = finder.retrieval

    @router.post(
        "",
        responses=problems(*RequestCode, *LibraryCode, *FileCode, *DicomCode),
        openapi_extra=FILE_BODY,
    )
    async def add(request: Request, subject: GivenSubject = None) -> Ingested:
        """Adds clean slices. Empty, noisy and annotated ones are left out, and counted."""
        return await jobs.on_body(
            request,
            lambda upload: ingest.add(
                engine, finder, limits, upload.members, subject, lenient=bool(upload.container)
            ),
        )

    @router.get("")
    def listing(
        offset: Annotated[
            int, Query(ge=0, le=1 << 40, description="How many to skip.", examples=[100])
        ] = 0,
        limit: Annotated[
            int, Query(ge=0, le=1000, description="How many to list.", examples=[20])
        ] = 100,
    ) -> schemas.Listing:
        """Lists references, oldest first."""
        return retrieval.listing(offset, limit)

    @router.delete("")
    def remove_subject(
        subject: Annotated[
            str,
            Query(
                min_length=1,
                description="As it was when they were added.",
                examples=["volunteer-7"],
            ),
        ],
    ) -> schemas.Removed:
        """Removes all of one subject's references."""
        return retrieval.remove_subject(subject)

    @router.post(
        "/search",
        responses=problems(*RequestCode, *LibraryCode, *FileCode, *DicomCode),
        openapi_extra=FILE_BODY,
        response_model_exclude={"pictures"},
    )
    async def search(
        request: Request,
        count: Annotated[
            int, Query(ge=1, le=100, description="References for each slice.", examples=[3])
        ] = 5,
        subject: GivenSubject = None,
    ) -> schemas.Found:
        """Finds the nearest references for each slice of a file, leaving out its own patient."""

        def nearest(upload: Upload) -> schemas.Found:
            if upload.container:
                raise FileCode.UNSUPPORTED_FORMAT.error("A search takes one file.")
            scan = read(upload.members[0].read(), limits, force=True)
            return finder.search(
                scan.frames, subject or scan.subject, count, Timing(), with_pictures=False
            )

        return await jobs.on_body(request, nearest)

    @router.post("/reembed")
    async def reembed() -> Reembedded:
        """Renews the library's vectors after the embedder has changed."""
        return Reembedded(renewed=await jobs.run(lambda: ingest.reembed(finder)))

    @router.get("/{id}")
    def describe(id: Id) -> schemas.Reference:
        """Describes one reference."""
        return retrieval.describe(id)

    @router.get(
        "/{id}/image", response_class=Response, responses={200: {"content": {"image/png": BINARY}}}
    )
    def image(id: Id) -> Response:
        """Shows one reference."""
        grey, file = retrieval.picture(id).pixels().clip(0, 1) * 255, io.BytesIO()
        Image.fromarray(grey.round().astype(np.uint8)).save(file, "PNG")
        return Response(file.getvalue(), media_type="image/png")

    @router.delete("/{id}")
    def remove(id: Id) -> schemas.Removed:
        """Removes one reference."""
        return retrieval.remove(id)

    return router
