"""Request logs and metrics. They hold a route's pattern, never its values, query or body."""

import time

from prometheus_client import Histogram
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cstd_shared.calls import CALL, REQUEST_ID, Call
from cstd_shared.faults import shortage
from cstd_shared.guard import error_response, problem_response
from cstd_shared.logs import described, log_event, log_fault

REQUESTS = Histogram("cstd_request_seconds", "Time to answer a request.", ["route", "status"])
QUIET_ROUTES = frozenset({"/healthz", "/readyz", "/metrics"})
CALLER_LEFT = 499  # As in nginx's logs.


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status, call = time.perf_counter(), 0, Call(receive)
        CALL.set(call)

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)[REQUEST_ID] = call.id
            await send(message)

        try:
            await self.app(scope, receive, send_and_note)
        except ClientDisconnect:
            status = CALLER_LEFT
        except Exception as error:
            answer = _fault_response(error, call)
            if not status:
                await answer(scope, receive, send_and_note)
        route, seconds = getattr(scope.get("route"), "path", "-"), time.perf_counter() - began
        REQUESTS.labels(route, status).observe(seconds)
        if route not in QUIET_ROUTES:
            log_event(
                f"{scope['method']} {route} {status}",
                seconds=round(seconds, 3),
                failure=described(call.failure) if call.failure else None,
            )
        return None


def _fault_response(error: Exception, call: Call) -> Response:
    if lack := shortage(error):
        return error_response(lack)
    log_fault(error)
    detail = f"The service's log has the cause, under request {call.id}."
    return problem_response(500, "internal_error", detail)
