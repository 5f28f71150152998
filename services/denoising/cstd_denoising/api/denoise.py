"""POST /v1/denoise."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from cstd_denoising.api.uploads import BINARY, FILE_BODY, Jobs, Upload
from cstd_denoising.formats.packing import Part, pack
from cstd_denoising.options import Options
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.reports import REPORT, Report
from cstd_denoising.study import denoise_all
from cstd_denoising.timing import Timing

MOST_IDS = 100  # Proxies refuse headers of more than a few kilobytes.
HEADERS = {
    "X-CSTD-Reference": "The ids of the references, or `none`.",
    "X-CSTD-Retrieval": "`used`, or why there is no reference: `off`, `empty` or `unavailable`.",
    "X-CSTD-Sigma": "The noise level, in stored values.",
    "X-CSTD-Model": "The id of the weights.",
    "Server-Timing": "Milliseconds for each stage.",
}
ANSWER = {
    "description": f"The result in the form that was sent. A container also holds {REPORT}.",
    "content": {"*/*": BINARY},
    "headers": {n: {"description": d, "schema": {"type": "string"}} for n, d in HEADERS.items()},
}


def routes(pipeline: Pipeline, jobs: Jobs) -> APIRouter:
    router = APIRouter(tags=["denoising"])

    @router.post(
        "/v1/denoise", response_class=Response, responses={200: ANSWER}, openapi_extra=FILE_BODY
    )
    async def denoise(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Denoises DICOM, NIfTI, PNG or .npy, and answers in its format, geometry and scale."""
        return await jobs.on_body(request, lambda upload: _answer(pipeline, upload, options))

    return router


def _answer(pipeline: Pipeline, upload: Upload, options: Options) -> Response:
    timing, report = Timing(), Report(model=pipeline.model, entries=[])
    outcomes = denoise_all(pipeline, upload.members, options, timing)

    def parts() -> Iterator[Part]:
        for outcome in outcomes:
            report.entries.append(outcome.entry)
            if outcome.result:
                yield outcome.result
        yield Part(REPORT, "application/json", report.model_dump_json(indent=1).encode())

    response: Response
    if upload.container:
        packed = pack(upload.container, parts())
        response = StreamingResponse(packed.blocks(), headers=packed.headers)
    else:
        [(_, entry, result, error)] = outcomes
        if result is None:
            assert error is not None
            raise error
        response = Response(result.content, media_type=result.media_type)
        response.headers["X-CSTD-Reference"] = ",".join(entry.references[:MOST_IDS]) or "none"
        response.headers["X-CSTD-Retrieval"] = str(entry.retrieval)
        response.headers["X-CSTD-Sigma"] = f"{entry.sigma:g}"
    response.headers.update({"X-CSTD-Model": pipeline.model, "Server-Timing": timing.header()})
    return response
