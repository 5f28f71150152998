"""The frame of a service: errors, probes, metrics and the server around its routes."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from typing import TypeVar, cast

import uvicorn
from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from cstd_shared.codes import RequestCode
from cstd_shared.connections import Connection
from cstd_shared.errors import CstdError, describe
from cstd_shared.guard import Guard, error_response, problem_response
from cstd_shared.logs import log, start_logging
from cstd_shared.observation import Observer
from cstd_shared.problems import MEDIA_TYPE, Problem
from cstd_shared.settings import ServiceSettings

Settings = TypeVar("Settings", bound=ServiceSettings)
PROBLEM = {
    "description": "Any other problem, whose `code` names the cause.",
    "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}


def new_app(title: str, key: str | None, max_bytes: Callable[[str], int]) -> FastAPI:
    """`max_bytes` gives the limit on a body from its path."""
    app = FastAPI(
        title=title,
        version=version("cstd"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Security(HTTPBearer(auto_error=False))],  # For /docs; the guard checks it.
        responses={"4XX": PROBLEM},
        telemetry={"tracing": False, "logs": False},  # Traces would record queries.
    )
    app.add_middleware(Guard, key=key, max_bytes=max_bytes)
    app.add_middleware(Observer)

    @app.exception_handler(CstdError)
    async def domain_error(_: Request, error: CstdError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    @app.exception_handler(ValidationError)
    async def invalid_request(_: Request, error: ValidationError) -> Response:
        return error_response(RequestCode.INVALID_REQUEST.error(describe(error.errors())))

    @app.exception_handler(HTTPException)
    async def routing_error(_: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        response = problem_response(error.status_code, code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.get("/healthz", tags=["probes"])
    async def healthz() -> dict[str, str]:
        """Answers while the process lives."""
        return {"status": "ok"}

    @app.get("/metrics", tags=["probes"], response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app


def run(settings_class: type[Settings], create_app: Callable[[Settings], FastAPI]) -> None:
    try:
        settings = settings_class()
        start_logging(settings.log_level)
        if settings.stop_with_stdin:
            threading.Thread(target=_stop_at_end_of_stdin, daemon=True).start()
        app = create_app(settings)
    except ValidationError as error:
        sys.exit(f"cstd: bad settings: {describe(error.errors())}")
    except CstdError as error:
        sys.exit(f"cstd: {error}")
    log.info("%s on %s:%d", app.title, settings.host, settings.port)
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        http=cast(type[Connection], partial(Connection, settings.stall_seconds)),
        log_config=None,
        access_log=False,
    )


def _stop_at_end_of_stdin() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
