"""The error codes that the API answers with, for the OpenAPI page."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from cstd_shared.calls import REQUEST_ID
from cstd_shared.errors import Code, Unavailable
from cstd_shared.problems import MEDIA_TYPE, STATUSES, Problem

MEANINGS = {
    400: "The request or the file is unsound.",
    401: "The service has an API key, and the request lacks it.",
    403: "The request comes from elsewhere.",
    404: "There is no such thing.",
    409: "The request is at odds with what is stored or set.",
    413: "A limit is passed.",
    415: "The format is not read here.",
    422: "The file is sound, but should not be denoised.",
    503: "A retry may work.",
}


def header(description: str, example: str) -> dict[str, Any]:
    return {"description": description, "schema": {"type": "string"}, "example": example}


IDENTIFIED = {REQUEST_ID: header("The request's id in the service's log.", "5c1e0a7b93d24f68")}
HEADERS = {
    401: {"WWW-Authenticate": header("How to send the key.", "Bearer")},
    503: {"Retry-After": header("Seconds to wait.", "5")},
}


def problems(*codes: Code, unavailable: Iterable[Code] = ()) -> dict[int | str, dict[str, Any]]:
    """OpenAPI responses, with an example for each code. `unavailable` ones come as 503 here."""
    examples: dict[int, dict[str, Any]] = defaultdict(dict)
    kinds = {code: code.kind for code in codes} | dict.fromkeys(unavailable, Unavailable)
    for code, kind in kinds.items():
        problem = Problem.of(STATUSES[kind], str(code), code.meaning)
        examples[problem.status][problem.code] = {
            "description": code.meaning,
            "value": problem.model_dump(),
        }
    return {
        status: {
            "description": MEANINGS[status],
            "headers": IDENTIFIED | HEADERS.get(status, {}),
            "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema(), "examples": of_status}},
        }
        for status, of_status in sorted(examples.items())
    }
