"""cstd bridge."""

from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path


def bridge(
    orthanc: Annotated[
        str,
        typer.Option(
            envvar="CSTD_ORTHANC_URL", help="Orthanc's REST API, with user:password@ if needed."
        ),
    ] = "http://127.0.0.1:8042",
    url: Annotated[
        str, typer.Option(envvar="CSTD_URL", help="The denoising service.")
    ] = "http://127.0.0.1:8000",
    rules: Annotated[
        Path | None,
        typer.Option(
            envvar="CSTD_BRIDGE_RULES", exists=True, help="TOML. Without it, all MR series."
        ),
    ] = None,
    forward: Annotated[
        str | None,
        typer.Option(
            envvar="CSTD_BRIDGE_FORWARD", help="One of Orthanc's modalities, to send results to."
        ),
    ] = None,
    state: Annotated[
        Path,
        typer.Option(envvar="CSTD_BRIDGE_STATE", dir_okay=False, help="The cursor and the queue."),
    ] = user_data_path("cstd") / "bridge.sqlite",  # noqa: B008
) -> None:
    """Denoise the series that reach an Orthanc by C-STORE, and store the results beside them."""
    from cstd.bridge.loop import Bridge
    from cstd.bridge.orthanc import Orthanc
    from cstd.bridge.rules import Rules
    from cstd.bridge.state import State
    from cstd.client import connect
    from cstd_shared.logs import start_logging

    start_logging("INFO")
    with connect(url) as client:
        Bridge(Orthanc(orthanc), client, State(state), Rules.load(rules), forward).run()
