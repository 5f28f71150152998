"""cstd bench."""

import json
import os
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cstd.cli.terminal import Json
from cstd.extras import require

# oneDNN, torch's own kernels and MKL each read theirs once, so they are set before torch loads.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Section(StrEnum):
    core = auto()
    http = auto()
    commands = auto()
    overload = auto()
    model = auto()
    retrieval = auto()
    peers = auto()
    priors = auto()
    diffusion = auto()
    mosaics = auto()
    bids = auto()
    python = auto()


class Peer(StrEnum):
    ants = auto()
    bm4d = auto()
    dwidenoise = auto()


ON_REQUEST = {Section.priors, Section.diffusion, Section.mosaics, Section.bids, Section.python}


def bench(
    images: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Clean images of several subjects, to time retrieval."),
    ] = None,
    only: Annotated[
        list[Section] | None, Option(help="Run just these. The last five run only when named.")
    ] = None,
    peer: Annotated[
        list[Peer] | None, Option(help="Also time this denoiser, which you have installed.")
    ] = None,
    avx2: Annotated[bool, Option("--avx2", help="Run as on a CPU without bfloat16.")] = False,
    vectors: Annotated[
        int, Option(min=1000, help="The library's size: 9 KiB of disk each.")
    ] = 1_000_000,
    pacs_url: Annotated[
        str | None, Option(help="A test PACS to time STOW-RS with. It gets simulated scans.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure speed on this machine, each figure beside its peer. Run nothing else meanwhile."""
    require("all")
    if only and Section.retrieval in only and not images:
        raise typer.BadParameter("The retrieval section needs images.")
    if only and Section.peers in only and not peer:
        raise typer.BadParameter("The peers section needs --peer.")
    os.environ.update(AVX2 if avx2 else {})

    from cstd.benchmarks.scans import Scans
    from cstd.benchmarks.sections import Run
    from cstd_denoising.inference.devices import choose_device, has_bfloat16
    from cstd_denoising.runtime import cores
    from cstd_denoising.settings import Settings

    device = choose_device(Settings(host="127.0.0.1").device)
    precision = "with" if has_bfloat16(device) else "without"
    typer.echo(f"{cores()} cores; on the {device.type.upper()}, {precision} bfloat16", err=True)
    run = Run(Scans(), images or [], vectors, pacs_url, peer or [])
    values: dict[str | None, float] = {}
    for figure in run.figures([*(only or set(Section) - ON_REQUEST), Section.peers]):
        what, value, unit, other = figure
        values[what], ratio = value, value / values[other] if other else None
        line = f"{what}: {value:.4g} {unit}" + (f" = {ratio:.3g} × {other}" if other else "")
        typer.echo(json.dumps(figure._asdict() | {"ratio": ratio}) if as_json else line)
