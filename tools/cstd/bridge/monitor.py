"""/healthz and /metrics. Both are read from the state, so they answer during a long series too."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hmac import compare_digest
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from cstd.bridge.queue import Peer, Queue, Standing
from cstd.bridge.state import opened
from cstd_shared.errors import Conflict, CstdError
from cstd_shared.logs import log
from cstd_shared.settings import is_loopback


@contextmanager
def monitoring(state: Path, host: str, port: int, key: str | None) -> Iterator[None]:
    """As with the services, /metrics needs the key if there is one."""
    if not key and not is_loopback(host):
        raise Conflict("no_key", f"Listening on {host} needs a key in CSTD_API_KEY.")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            sent = self.headers.get("Authorization", "")
            admitted = not key or compare_digest(sent.encode(), f"Bearer {key}".encode())
            status, media_type, body = _answer(state, self.path.partition("?")[0], admitted)
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would fill the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        detail = f"The bridge cannot listen on {host}:{port} (CSTD_BRIDGE_PORT): {error.strerror}."
        raise Conflict("cannot_listen", detail) from error
    log.info("/healthz and /metrics on %s:%d", host, port)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _answer(state: Path, path: str, admitted: bool) -> tuple[HTTPStatus, str, bytes]:
    if path not in ("/healthz", "/metrics"):
        return _told(HTTPStatus.NOT_FOUND, "There are only /healthz and /metrics.")
    if path == "/metrics" and not admitted:
        return _told(HTTPStatus.UNAUTHORIZED, "Send the API key as Authorization: Bearer KEY.")
    try:
        with opened(state) as db:
            if path == "/metrics":
                return HTTPStatus.OK, CONTENT_TYPE_LATEST, _metrics(Queue(db))
            outage = Queue(db).outage()
    except CstdError:
        return _told(HTTPStatus.SERVICE_UNAVAILABLE, "The bridge's state cannot be read.")
    if outage:
        return _told(HTTPStatus.SERVICE_UNAVAILABLE, outage.reason)
    return _told(HTTPStatus.OK, "The bridge follows Orthanc.")


def _told(status: HTTPStatus, detail: str) -> tuple[HTTPStatus, str, bytes]:
    body = {"status": status.name.lower(), "detail": detail}
    return status, "application/json", json.dumps(body).encode()


def _metrics(queue: Queue) -> bytes:
    registry, jobs, now = CollectorRegistry(), queue.jobs(), time.time()
    gauge = partial(Gauge, namespace="cstd_bridge", registry=registry)
    series = gauge("series", "Series in the queue.", ["state"])
    for state in get_args(Standing):
        series.labels(state).set(sum(job.standing == state for job in jobs))
    failing = gauge("failing_series", "Failing series, by who failed last.", ["peer"])
    for peer in get_args(Peer):
        failing.labels(peer).set(
            sum(job.standing == "failing" and job.peer == peer for job in jobs)
        )
    age = now - min((job.since for job in jobs if job.standing != "given_up"), default=now)
    gauge("oldest_waiting_seconds", "Age of the oldest waiting or failing series.").set(age)
    gauge("orthanc_up", "Whether Orthanc's changes can be read.").set(not queue.outage())
    return generate_latest(registry)
