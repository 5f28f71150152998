"""The routes that store at the PACS."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from cstd_denoising.api.errors import problems
from cstd_denoising.api.jobs import Jobs
from cstd_denoising.api.uploads import FILE_BODY, Upload
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.options import Options
from cstd_denoising.pacs.codes import PacsCode
from cstd_denoising.pacs.dicomweb import DICOM_JSON, Pacs
from cstd_denoising.pacs.pull import pull
from cstd_denoising.pacs.push import push
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.reports import Report
from cstd_shared.codes import RequestCode
from cstd_shared.library_codes import LibraryCode

PULL, JSON_BYTES = "/v1/pacs/denoise", 1 << 16
UID = r"^[0-9]+(\.[0-9]+){1,63}$"
STUDY, EXAMPLE_UID = "The StudyInstanceUID.", "2.25.123456789"
STORED = {"description": "Which instances were stored.", "content": {DICOM_JSON: {}}}
# What is wrong with one instance is told in the answer, and not by a status.
ANY_CALL = (
    *RequestCode,
    *ExamCode,
    FileCode.UNREADABLE,
    FileCode.TOO_MANY_FRAMES,
    FileCode.TOO_MANY_PIXELS,
    LibraryCode.REFERENCE_NOT_FOUND,
    PacsCode.NO_PACS,
    PacsCode.PACS_UNAVAILABLE,
)
LIBRARY = (LibraryCode.RETRIEVAL_UNAVAILABLE, LibraryCode.NO_PRETRAINED, LibraryCode.OTHER_EMBEDDER)
PUSH_PROBLEMS = problems(*ANY_CALL, FileCode.EMPTY, FileCode.FORM_DATA, unavailable=LIBRARY)
PULL_PROBLEMS = problems(*ANY_CALL, *PacsCode, unavailable=LIBRARY)
STOW: dict[int | str, dict[str, Any]] = {
    **PUSH_PROBLEMS,
    200: STORED,
    202: STORED | {"description": "Some instances are not stored, or have no result, and why."},
    409: {
        "description": "No instance was stored, or the request is at odds with what is set.",
        "content": {DICOM_JSON: {}, **PUSH_PROBLEMS[409]["content"]},
    },
}


class Wanted(BaseModel):
    model_config = ConfigDict(extra="forbid")

    study: str = Field(pattern=UID, description=STUDY, examples=[EXAMPLE_UID])
    series: str | None = Field(
        None, pattern=UID, description="Without it, every series.", examples=[f"{EXAMPLE_UID}.1"]
    )


def routes(pipeline: Pipeline, jobs: Jobs, pacs: Pacs | None, *, with_sources: bool) -> APIRouter:
    router = APIRouter(tags=["PACS"])

    def prepared(options: Options) -> tuple[Pacs, Options]:
        if pacs is None:
            raise PacsCode.NO_PACS.error("There is nowhere to store results: set CSTD_PACS_URL.")
        if options.output != "image":
            raise RequestCode.INVALID_REQUEST.error("output: a PACS takes images only.")
        for role, name in (("guide", options.guide_series), ("prior", options.prior_series)):
            if name and not re.fullmatch(UID, name):
                detail = f"{role}: this must be a SeriesInstanceUID."
                raise RequestCode.INVALID_REQUEST.error(detail)
        return pacs, options.model_copy(update={"require_retrieval": True})

    async def stow(request: Request, study: str | None, asked: Options) -> Response:
        destination, options = prepared(asked)

        def store(upload: Upload) -> Response:
            status, answer = push(
                pipeline, destination, upload.members, options, study, with_sources=with_sources
            )
            return JSONResponse(answer, status, media_type=DICOM_JSON)

        return await jobs.on_body(request, store)

    @router.post(
        "/dicomweb/studies", response_class=Response, responses=STOW, openapi_extra=FILE_BODY
    )
    async def store(request: Request, options: Annotated[Options, Query()]) -> Response:
        """STOW-RS. Stores every object, and its denoised copy, at the PACS before it answers."""
        return await stow(request, None, options)

    @router.post(
        "/dicomweb/studies/{study}",
        response_class=Response,
        responses=STOW,
        openapi_extra=FILE_BODY,
    )
    async def store_in_study(
        request: Request,
        study: Annotated[str, Path(pattern=UID, description=STUDY, examples=[EXAMPLE_UID])],
        options: Annotated[Options, Query()],
    ) -> Response:
        """The same, for the instances of one study."""
        return await stow(request, study, options)

    @router.post(PULL, responses=PULL_PROBLEMS)
    async def denoise_in_pacs(wanted: Wanted, asked: Annotated[Options, Query()]) -> Report:
        """Fetches a study or series by WADO-RS, and stores the denoised series beside it."""
        source, options = prepared(asked)
        return await jobs.run(lambda: pull(pipeline, source, wanted.study, wanted.series, options))

    return router
