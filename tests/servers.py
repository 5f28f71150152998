"""The real programs that the tests start."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from cstd.pair import free_port

ROOT = Path(__file__).parents[1]
KEY = "key-for-tests"


def lacking(reason):
    (pytest.fail if os.environ.get("CSTD_TEST_STRICT") else pytest.skip)(reason)


def program(name):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or lacking(f"{name} is not installed")


def isolated_program(name):
    if not os.environ.get("CSTD_TEST_ISOLATED"):
        lacking(f"{name} listens on every address; run the tests through tests/isolated")
    return program(name)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.02)
    pytest.fail("waited in vain")


class Server:
    """It can be killed, and started again on the same port."""

    def __init__(self, command, port=None, environment=None, log=subprocess.DEVNULL):
        self.command, self.port, self.log = [*map(str, command)], port, log
        self.environment = os.environ | {k: str(v) for k, v in (environment or {}).items()}

    def start(self):
        self.process = subprocess.Popen(
            self.command, env=self.environment, stdout=self.log, stderr=self.log
        )
        if self.port:
            wait_for(lambda: socket.create_connection(("127.0.0.1", self.port)).close() is None)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


def redis_server():
    port = free_port()
    command = [program("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", ""]
    server = Server(command, port)
    server.url = f"redis://127.0.0.1:{port}"
    return server


def service(package, log=subprocess.DEVNULL, **settings):
    port = free_port()
    given = {"port": port, "api_key": KEY, **settings}
    environment = {f"CSTD_{name.upper()}": value for name, value in given.items()}
    server = Server([sys.executable, "-m", package], port, environment, log)
    server.url = f"http://127.0.0.1:{port}"
    server.http = httpx.Client(
        base_url=server.url,
        headers={"Authorization": f"Bearer {KEY}"},
        timeout=120,
        limits=httpx.Limits(max_keepalive_connections=0),
    )
    return server


class Orthanc(Server):
    """With the configuration that the compose profile ships."""

    def __init__(self, folder, forward_port=104):
        port, self.dicom_port = free_port(), free_port()
        environment = {
            "ORTHANC_DATA": folder,
            "ORTHANC_HTTP_PORT": port,
            "ORTHANC_DICOM_PORT": self.dicom_port,
            "CSTD_API_KEY": KEY,
            "CSTD_STABLE_SECONDS": 1,
            "CSTD_FORWARD_PORT": forward_port,
            "TCP_NODELAY": 1,  # As its image sets.
        }
        configuration = ROOT / "deploy/orthanc/orthanc.json"
        super().__init__([isolated_program("Orthanc"), configuration], port, environment)
        self.url = f"http://cstd:{KEY}@127.0.0.1:{port}"
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=self.url, timeout=120, limits=limits)

    def upload(self, contents):
        return [self.http.post("/instances", content=c).raise_for_status().json() for c in contents]

    def series_of(self, study):
        """Each series of the study as its description and its instances' ids."""
        query = {"Level": "Series", "Query": {"StudyInstanceUID": study}, "Expand": True}
        found = self.http.post("/tools/find", json=query).raise_for_status().json()
        return sorted(
            (s["MainDicomTags"].get("SeriesDescription", ""), s["Instances"]) for s in found
        )

    def counts(self, study):
        return [(description, len(instances)) for description, instances in self.series_of(study)]

    def file(self, instance):
        return self.http.get(f"/instances/{instance}/file").raise_for_status().content


class Request(NamedTuple):
    target: str
    query: dict
    headers: dict


@contextmanager
def stand_in(answer, tls=None):
    """Plays a peer that cannot be installed. `answer` gives a request's status, headers, body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.path, dict(httpx.URL(self.path).params), dict(self.headers))
            server.requests.append(request)
            status, headers, body = answer(request)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.requests = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
