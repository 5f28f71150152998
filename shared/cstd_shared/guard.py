"""Who may call a service, and with how many bytes."""

from collections.abc import Callable
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cstd_shared.calls import CALL
from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError
from cstd_shared.problems import MEDIA_TYPE, STATUSES, Problem
from cstd_shared.settings import is_loopback

OPEN_PATHS = frozenset({"/", "/docs", "/openapi.json", "/healthz", "/readyz"})
ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


def problem_response(status: int, code: str, detail: str) -> Response:
    content = Problem.of(status, code, detail).model_dump_json()
    return Response(content, status, ADVICE.get(status), MEDIA_TYPE)


def error_response(error: CstdError) -> Response:
    CALL.get().failure = error
    return problem_response(STATUSES[type(error)], error.code, error.detail)


class Guard:
    def __init__(self, app: ASGIApp, key: str | None, max_bytes: Callable[[str], int]) -> None:
        self.app, self.key, self.max_bytes = app, key, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, received, most = Headers(scope=scope), 0, self.max_bytes(scope["path"])
        try:
            if scope["path"] not in OPEN_PATHS and not scope["path"].startswith("/static/"):
                self._admit(headers)
            _limit(int(headers.get("content-length", 0)), most)
        except CstdError as error:
            return await error_response(error)(scope, receive, send)

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _limit(received, most)
            return message

        return await self.app(scope, receive_within_limit, send)

    def _admit(self, headers: Headers) -> None:
        if self.key:
            # No CORS header is ever sent, so a foreign page cannot attach a key.
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(key.encode(), self.key.encode()):
                raise RequestCode.UNAUTHORIZED.error(
                    "Send the API key as Authorization: Bearer KEY."
                )
            return
        host = headers.get("host", "")
        name = host.partition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name.lower()):  # A foreign page can point its own name at 127.0.0.1.
            raise RequestCode.FOREIGN_HOST.error("Without an API key, call localhost or 127.0.0.1.")
        own = f"http://{host}"
        site = headers.get("sec-fetch-site", "none")
        if headers.get("origin", own) != own or site not in ("none", "same-origin"):
            raise RequestCode.FOREIGN_ORIGIN.error(
                "Pages on other origins may not call this service."
            )


def _limit(size: int, most: int) -> None:
    if size > most:
        raise RequestCode.TOO_MANY_BYTES.error(f"The body is over {most:,} bytes.")
