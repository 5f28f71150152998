"""cstd serve."""

import signal
import socket
import sys
import time
from typing import Annotated

import typer

from cstd.cli.terminal import DataDir
from cstd_shared.errors import Unavailable


def serve(
    port: Annotated[int, typer.Option(envvar="CSTD_PORT", min=1, max=65535)] = 8000,
    host: Annotated[
        str, typer.Option(envvar="CSTD_HOST", help="Any but loopback needs CSTD_API_KEY.")
    ] = "127.0.0.1",
    data_dir: DataDir = None,
) -> None:
    """Start both services."""
    from cstd.pair import running_pair
    from cstd_shared.settings import ServiceSettings

    ServiceSettings(host=host, port=port)
    # If the port is taken, say so now, and don't mistake the other server's answers for ours.
    socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
    ).close()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with running_pair(data_dir, {"host": host, "port": port}) as pair:
        typer.echo(f"cstd is ready at {pair.denoising.url}")
        try:
            while not (ended := [s.package for s in pair if s.process.poll() is not None]):
                time.sleep(0.5)
        finally:
            for service in pair:
                service.finish()
        raise Unavailable("service_ended", f"{ended[0]} has stopped.")
