"""Starts the two services on this machine, each in its own process."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from cstd.extras import require
from cstd_shared.errors import Unavailable


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Service:
    """It stops when its standard input closes, so it cannot outlive this process."""

    def __init__(self, package: str, settings: Mapping[str, object]) -> None:
        self.package, host = package, str(settings.get("host", "127.0.0.1"))
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = str(httpx.URL(scheme="http", host=reachable, port=int(str(settings["port"]))))
        given = {**settings, "host": host, "stop_with_stdin": True}
        environment = {f"CSTD_{name.upper()}": str(v) for name, v in given.items() if v is not None}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", package],
            stdin=subprocess.PIPE,
            env=os.environ | environment,
            start_new_session=True,  # Ctrl-C goes to us, and we stop the services in order.
        )

    def wait_until_ready(self) -> None:
        with httpx.Client(trust_env=False) as http:
            while self.process.poll() is None:
                with suppress(httpx.TransportError):
                    if http.get(f"{self.url}/readyz").is_success:
                        return
                time.sleep(0.05)
        raise Unavailable("start_failed", f"{self.package} did not start.")

    def finish(self) -> None:
        """Ends it once it has answered the requests in flight."""
        self.process.communicate()

    def kill(self) -> None:
        """Loses nothing that was acknowledged."""
        self.process.kill()
        self.process.wait()


class Pair(NamedTuple):
    denoising: Service
    retrieval: Service


@contextmanager
def private_retrieval(data_dir: Path | None) -> Iterator[tuple[Service, dict[str, Any]]]:
    """On loopback, with a key of its own. It comes with the settings that link a denoiser to it."""
    require("all")
    key = secrets.token_hex(16)
    own = {"port": free_port(), "data_dir": data_dir, "api_key": key, "log_level": "WARNING"}
    retrieval = Service("cstd_retrieval", own)
    try:
        yield retrieval, {"retrieval_url": retrieval.url, "retrieval_key": key}
    finally:
        retrieval.kill()


@contextmanager
def running_pair(data_dir: Path | None, settings: Mapping[str, object]) -> Iterator[Pair]:
    """`settings` are the denoiser's."""
    with private_retrieval(data_dir) as (retrieval, link), ExitStack() as stack:
        denoising = Service("cstd_denoising", {**settings, **link})
        stack.callback(denoising.kill)
        retrieval.wait_until_ready()
        denoising.wait_until_ready()
        yield Pair(denoising, retrieval)
