"""cstd bench."""

import json
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from cstd.cli.terminal import Json
from cstd.extras import require

if TYPE_CHECKING:
    from cstd.benchmarks.figures import Figure


class Part(StrEnum):
    http = "http"
    commands = "commands"
    overload = "overload"
    model = "model"
    retrieval = "retrieval"


def bench(
    images: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="Clean images of several subjects, to time retrieval."),
    ] = None,
    only: Annotated[list[Part] | None, Option(help="Run just these parts.")] = None,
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
    parts = set(only or Part)
    if only and Part.retrieval in parts and not images:
        raise typer.BadParameter("The retrieval part needs images.")
    values: dict[str | None, float] = {}
    for what, value, unit, peer in _figures(parts, images or [], vectors, pacs_url):
        values[what], ratio = value, value / values[peer] if peer else None
        facts = {"what": what, "value": value, "unit": unit, "peer": peer, "ratio": ratio}
        line = f"{what}: {value:.4g} {unit}" + (f" = {ratio:.3g} × {peer}" if peer else "")
        typer.echo(json.dumps(facts) if as_json else line)


def _figures(
    parts: set[Part], images: list[Path], count: int, pacs_url: str | None
) -> Iterator["Figure"]:
    from cstd.benchmarks import denoising, model, overload, peers, retrieval, vectors
    from cstd.training.sources import clean_stacks
    from cstd_denoising.inference.devices import choose_device
    from cstd_denoising.pretrained import RESNET50, pretrained
    from cstd_denoising.references.embedder import Embedder
    from cstd_denoising.settings import Settings

    if Part.http in parts:
        yield from peers.peers()
    if parts & {Part.http, Part.commands, Part.overload}:
        with denoising.running(pacs_url) as running:
            if Part.http in parts:
                yield from denoising.over_http(running)
                yield from denoising.through_stow(running) if pacs_url else ()
            if Part.commands in parts:
                yield from denoising.from_the_command_line(running)
            if Part.overload in parts:
                yield from overload.under_overload(running)
    if Part.model in parts:
        yield model.model_alone()
    if Part.retrieval in parts and images:
        embedder = Embedder(pretrained(RESNET50, Settings().resnet_dir), choose_device())
        stacks = list(clean_stacks(images, every_plane=False))
        yield from retrieval.large_library(vectors.Vectors.of(stacks, embedder, count), count)
