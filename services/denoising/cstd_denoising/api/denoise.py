"""The routes that denoise what they are sent."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from cstd_denoising.api.answers import from_disk, whole
from cstd_denoising.api.errors import IDENTIFIED, header, problems
from cstd_denoising.api.jobs import Jobs
from cstd_denoising.api.uploads import BINARY, FILE_BODY, Upload
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.packing import Part, pack
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options, ReviewOptions
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.reports import REPORT, Report
from cstd_denoising.review import review
from cstd_denoising.views import View
from cstd_shared.codes import RequestCode
from cstd_shared.library_codes import LibraryCode

MOST_IDS = 100  # Proxies refuse headers of more than a few kilobytes.
LINES = "application/x-ndjson"
SUFFIXES = {
    "application/dicom": "dcm",
    "application/gzip": "nii.gz",
    "application/x-hdf5": "h5",
    "application/x-nifti": "nii",
    "application/x-npy": "npy",
    "application/x-tar": "tar",
    "application/zip": "zip",
    "image/png": "png",
}
ANSWER = {
    "description": f"The result in the form that was sent. A container also holds {REPORT}.",
    "content": {"*/*": BINARY},
    "headers": {
        **IDENTIFIED,
        "X-CSTD-Reference": header("The ids of the references, or `none`.", "3f9a1c0b7d2e4a65"),
        "X-CSTD-Retrieval": header(
            "`used`, or why there is no reference: `off`, `empty` or `unavailable`.", "used"
        ),
        "X-CSTD-Sigma": header("The noise level, in stored values.", "24.7"),
        "X-CSTD-Shift": header("The change of the tissue's mean, in percent.", "-0.4"),
        "X-CSTD-Residual": header("The RMS of what was removed, over the noise level.", "0.87"),
        "X-CSTD-Series": header("What a 4-D series was taken for.", "diffusion"),
        "X-CSTD-Prior": header("With `prior=auto`: `used`, `not_found` or `not_matched`.", "used"),
        "X-CSTD-Model": header("The id of the weights.", "cstd-default-0a1b2c3d4e5f"),
        "Server-Timing": header("Milliseconds for each stage.", "decode;dur=1.2, noise;dur=2.9"),
        "Content-Disposition": header("A name to save it by.", "attachment; filename=denoised.dcm"),
    },
}
REVIEW = {
    "model": View,
    "description": f"One of these on each line, as {LINES}.",
    "headers": IDENTIFIED,
}
DENOISE_PROBLEMS = problems(
    *RequestCode,
    *(code for code in FileCode if code is not FileCode.DUPLICATE),  # That is for a report.
    *DicomCode,
    *ExamCode,
    LibraryCode.REFERENCE_NOT_FOUND,
    unavailable=[
        LibraryCode.RETRIEVAL_UNAVAILABLE,
        LibraryCode.NO_PRETRAINED,
        LibraryCode.OTHER_EMBEDDER,
    ],
)
# What fails after the first line is told in a line.
REVIEW_PROBLEMS = problems(
    *RequestCode,
    FileCode.EMPTY,
    FileCode.UNREADABLE,
    FileCode.FORM_DATA,
    FileCode.TOO_MANY_FRAMES,
    FileCode.TOO_MANY_PIXELS,
    ExamCode.GUIDE_UNUSABLE,
    ExamCode.PRIOR_UNUSABLE,
)


def routes(pipeline: Pipeline, jobs: Jobs) -> APIRouter:
    router = APIRouter(tags=["denoising"])

    @router.post(
        "/v1/denoise",
        response_class=Response,
        responses={200: ANSWER, **DENOISE_PROBLEMS},
        openapi_extra=FILE_BODY,
    )
    async def denoise(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Denoises DICOM, NIfTI, PNG or .npy, and answers in its format, geometry and scale."""
        return await jobs.on_body(request, lambda upload: _answer(pipeline, upload, options))

    @router.post(
        "/v1/review",
        response_class=Response,
        responses={200: REVIEW, **REVIEW_PROBLEMS},
        openapi_extra=FILE_BODY,
    )
    async def review_slices(
        request: Request, options: Annotated[ReviewOptions, Query()]
    ) -> Response:
        """Streams each slice before and after, with its noise map, references and attention."""

        def lines(upload: Upload) -> Iterator[str]:
            return (f"{v.model_dump_json()}\n" for v in review(pipeline, upload.members, options))

        return await jobs.stream(request, lines, LINES)

    return router


def _answer(pipeline: Pipeline, upload: Upload, options: Options) -> Response:
    timing, report = Timing(), Report(model=pipeline.model, entries=[])
    outcomes = pipeline.denoise(upload.members, options, timing)

    def parts() -> Iterator[Part]:
        for outcome in outcomes:
            report.entries.append(outcome.entry)
            if outcome.result:
                yield outcome.result
        yield Part(REPORT, "application/json", report.model_dump_json(indent=1).encode())

    if upload.container:
        response = from_disk(pack(upload.container, parts()))
    else:
        [(_, entry, result, error)] = outcomes
        if result is None:
            assert error is not None
            raise error
        response = whole(result)
        response.headers["X-CSTD-Reference"] = ",".join(entry.references[:MOST_IDS]) or "none"
        response.headers["X-CSTD-Retrieval"] = str(entry.retrieval)
        response.headers["X-CSTD-Sigma"] = f"{entry.sigma:g}"
        for field, value in entry.model_dump(exclude_none=True).items():
            if field in ("shift", "residual", "series", "prior"):
                response.headers[f"X-CSTD-{field.title()}"] = str(value)
    if suffix := SUFFIXES.get(response.headers["Content-Type"]):
        response.headers["Content-Disposition"] = f"attachment; filename=denoised.{suffix}"
    response.headers.update({"X-CSTD-Model": pipeline.model, "Server-Timing": timing.header()})
    return response
