"""cstd bridge, and its commands status and retry."""

import json
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from cstd.bridge.queue import Job, Queue
from cstd.bridge.state import claimed, is_claimed, opened
from cstd.cli.terminal import Json
from cstd_shared.errors import NotFound

app = typer.Typer()
SameState = Annotated[
    Path | None,
    typer.Option(dir_okay=False, help="The bridge's --state, if CSTD_BRIDGE_STATE is not set."),
]


@app.callback(invoke_without_command=True)
def bridge(
    context: typer.Context,
    orthanc: Annotated[
        str,
        typer.Option(
            envvar="CSTD_ORTHANC_URL",
            help="Orthanc's REST API, with user@ if needed. Its password is CSTD_ORTHANC_PASSWORD.",
        ),
    ] = "http://127.0.0.1:8042",
    url: Annotated[
        str, typer.Option(envvar="CSTD_URL", help="The denoising service.")
    ] = "http://127.0.0.1:8000",
    rules: Annotated[
        Path | None,
        typer.Option(
            envvar="CSTD_BRIDGE_RULES",
            exists=True,
            dir_okay=False,
            help="TOML. Without it, all MR series.",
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
        typer.Option(
            envvar="CSTD_BRIDGE_STATE", dir_okay=False, help="The queue, and what has been done."
        ),
    ] = user_data_path("cstd") / "bridge.sqlite",  # noqa: B008
    port: Annotated[
        int | None,
        typer.Option(
            envvar="CSTD_BRIDGE_PORT",
            min=1,
            max=65535,
            help="For /healthz and /metrics. Without it, no port is opened.",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(envvar="CSTD_BRIDGE_HOST", help="The address that --port listens on.")
    ] = "127.0.0.1",
) -> None:
    """Denoise the series that reach an Orthanc by C-STORE, and store the results beside them."""
    context.obj = state
    if context.invoked_subcommand:
        return
    from cstd.bridge.loop import Bridge
    from cstd.bridge.monitor import monitoring
    from cstd.bridge.orthanc import Orthanc
    from cstd.bridge.rules import Rules
    from cstd.client import Client
    from cstd_shared.logs import start_logging
    from cstd_shared.settings import Environment

    start_logging("INFO")
    key, door, chosen = Environment().key, Orthanc(orthanc), Rules.load(rules)
    # A busy service is left to the queue, where `status` shows it.
    with closing(Client(url, key, patience=0)) as client, ExitStack() as stack:
        stack.enter_context(claimed(state))
        db = stack.enter_context(opened(state))
        Queue(db).note_outage("The bridge has not read Orthanc's changes yet.")
        if port:
            stack.enter_context(monitoring(state, host, port, key))
        Bridge(door, client, db, chosen, forward).run()


@app.command()
def status(context: typer.Context, state: SameState = None, as_json: Json = False) -> None:
    """List the series that are waiting, failing or given up, since when and why."""
    path = _existing(state or context.obj)
    with opened(path) as db:
        jobs, outage, running = Queue(db).jobs(), Queue(db).outage(), is_claimed(path)
    if as_json:
        trouble = {"since": _time(outage.since), "reason": outage.reason} if outage else None
        series = [_described(job) for job in jobs]
        print(json.dumps({"running": running, "outage": trouble, "series": series}, indent=1))
        return
    print(f"The bridge is {'' if running else 'not '}running. {len(jobs)} series in the queue.")
    if outage:
        print(f"Orthanc has not been read since {_time(outage.since)}. {outage.reason}")
    for job in jobs:
        tries = f" (failed {job.failures}×)" if job.standing == "failing" else ""
        why = ": ".join(filter(None, [job.peer, job.reason]))
        standing = job.standing.replace("_", " ")
        print(f"{job.series}  {standing:8}  since {_time(job.since)}  {why}{tries}".rstrip())


@app.command()
def retry(
    context: typer.Context,
    series: Annotated[
        list[str] | None,
        typer.Argument(help="Ids that `status` lists, or their starts. Without any, all."),
    ] = None,
    state: SameState = None,
) -> None:
    """Queue again what was given up, and try what is failing at once."""
    with opened(_existing(state or context.obj)) as db:
        stuck = [job.series for job in Queue(db).jobs() if job.standing != "waiting"]
        for start in series or []:
            if not any(id_.startswith(start) for id_ in stuck):
                raise NotFound("not_stuck", f"No series {start} is failing or given up.")
        chosen = [id_ for id_ in stuck if id_.startswith(tuple(series or [""]))]
        Queue(db).retry(chosen)
    print(f"{len(chosen)} series queued again.")


def _existing(state: Path) -> Path:
    if not state.exists():
        raise NotFound("no_state", f"There is no {state}. Give the --state of the bridge.")
    return state


def _described(job: Job) -> dict[str, object]:
    return {
        "id": job.series,
        "state": job.standing,
        "since": _time(job.since),
        "failures": job.failures,
        "peer": job.peer,
        "reason": job.reason,
    }


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
