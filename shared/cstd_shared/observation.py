"""Request logs and metrics. They hold a route's pattern, never its values, query or body."""

import time

from prometheus_client import Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cstd_shared.guard import problem_response
from cstd_shared.logs import log, log_fault

REQUESTS = Histogram("cstd_request_seconds", "Time to answer a request.", ["route", "status"])
QUIET_ROUTES = frozenset({"/healthz", "/readyz", "/metrics"})


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status = time.perf_counter(), 0

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note)
        except ClientDisconnect:
            status = 499
        except Exception as error:
            log_fault(error)
            if not status:
                fault = problem_response(500, "internal_error", "The service's log has the cause.")
                await fault(scope, receive, send_and_note)
        route, seconds = getattr(scope.get("route"), "path", "-"), time.perf_counter() - began
        REQUESTS.labels(route, status).observe(seconds)
        if route not in QUIET_ROUTES:
            log.info("%s %s %d %.0f ms", scope["method"], route, status, 1000 * seconds)
        return None
