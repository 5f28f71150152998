"""cstd prepare and cstd train."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cstd.cli.terminal import ResnetDir, progress
from cstd.extras import require

Data = Annotated[
    list[Path], typer.Argument(exists=True, help="Clean images: DICOM, NIfTI, PNG, .npy or .h5.")
]


def prepare(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The pack, an .npz file.")],
    megabytes: Annotated[
        float | None, typer.Option(min=0.1, help="Leave subjects out to stay under this size.")
    ] = None,
    resnet_dir: ResnetDir = None,
) -> None:
    """Turn clean images into one pack, with references chosen. Noisy ones are left out."""
    require("denoising")
    from cstd.training import prepare as packing
    from cstd.training.screening import clean_enough
    from cstd.training.sources import clean_stacks
    from cstd_denoising.inference.devices import choose_device
    from cstd_denoising.inference.engine import Engine
    from cstd_denoising.network import weights
    from cstd_denoising.pretrained import RESNET50, pretrained
    from cstd_denoising.references.embedder import Embedder
    from cstd_denoising.references.screening import MOST_NOISE

    typer.echo("Reading the images and choosing their references", err=True)
    embedder = Embedder(pretrained(RESNET50, resnet_dir), choose_device())
    engine = Engine(weights.load(weights.SHIPPED)[0], choose_device())

    def say(stack: packing.CleanStack, noise: float) -> None:
        cause = f"its noise is {noise:.1%} of bright tissue, and {MOST_NOISE:.1%} is the limit"
        typer.echo(f"Left out {len(stack.pixels)} slices of {stack.name!r}: {cause}", err=True)

    stacks = clean_enough(clean_stacks(data, every_plane=True), engine, say)
    pack = packing.prepare(stacks, embedder, megabytes)
    output.parent.mkdir(parents=True, exist_ok=True)
    pack.save(output)
    typer.echo(
        f"{output}: {len(pack.images)} slices of {len(set(pack.slices['subject']))} subjects"
    )


def train(
    data: Data,
    run: Annotated[Path, typer.Option(help="The folder for checkpoint and weights.")] = Path(
        "runs/default"
    ),
    minutes: Annotated[float, typer.Option(min=0.001, help="The run's whole time budget.")] = 100,
    model: Literal["default", "paper", "dncnn", "nafnet"] = "default",
    start_from: Annotated[
        Path | None, typer.Option(exists=True, help="Weights to fine-tune.")
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Take faster steps. It needs a C++ compiler.")
    ] = False,
    resnet_dir: ResnetDir = None,
) -> None:
    """Train on clean images or on a pack. Run it again to resume."""
    require("denoising")
    from cstd.training import loop
    from cstd.training.pack import Pack
    from cstd_denoising.pretrained import VGG16, pretrained

    pack = data[0] if [path.suffix for path in data] == [".npz"] else run / "pack.npz"
    if not pack.exists() or (pack != data[0] and not (run / loop.CHECKPOINT).exists()):
        prepare(data, pack, None, resnet_dir)
    if model == "paper" and start_from is None:
        start_from = pretrained(VGG16)
    with progress("Training", round(60 * minutes), "s") as advance:
        shown = 0
        states = loop.train(Pack.load(pack), model, run, minutes, start_from, compiled=compiled)
        for state in states:
            done = round(60 * min(state.minutes, minutes))
            advance(done - shown)
            shown = done
            typer.echo(f"\r{state}")
    typer.echo(f"The weights are in {run / loop.WEIGHTS}")
