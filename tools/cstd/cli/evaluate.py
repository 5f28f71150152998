"""cstd evaluate."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cstd.cli.terminal import ResnetDir
from cstd.extras import require

GAUSSIAN_LEVELS = ["gaussian:0.05", "gaussian:0.1", "gaussian:0.2"]
Patterns = list[str] | None
Files = list[Path] | None


def evaluate(
    images: Annotated[Patterns, typer.Argument(help="Clean images to add noise to.")] = None,
    output: Annotated[Path, Option("--output", "-o", file_okay=False)] = Path("runs/evaluation"),
    weights: Annotated[
        Path | None, Option(exists=True, help="In place of the shipped ones.")
    ] = None,
    compare: Annotated[Files, Option(exists=True, help="Other weights from cstd train.")] = None,
    noise: Annotated[
        Patterns, Option(help="gaussian, rician or scanner, as in rician:0.1.")
    ] = None,
    library: Annotated[str | None, Option(help="Clean images to retrieve from.")] = None,
    wrong_contrast: Annotated[str | None, Option(help="Clean images of another contrast.")] = None,
    repetition: Annotated[Patterns, Option(help="Each real repetition of one scan.")] = None,
    lesion_image: Annotated[Files, Option(exists=True, help="A volume with lesions.")] = None,
    lesion_mask: Annotated[Files, Option(exists=True, help="Its labels.")] = None,
    volume: Annotated[Patterns, Option(help="A clean volume, to try neighbours on.")] = None,
    guides: Annotated[Patterns, Option(help="Another contrast of each image, in order.")] = None,
    bm3d: Annotated[bool, Option("--bm3d", help="Add BM3D and BM4D, if you have them.")] = False,
    only: Annotated[
        Patterns, Option(help="methods, safety, references, repetitions, lesions or own-images.")
    ] = None,
    resnet_dir: ResnetDir = None,
) -> None:
    """Measure quality and safety. Each experiment runs if its data is given, by path or glob."""
    require("all")
    from cstd.evaluation.results import Results
    from cstd.evaluation.suite import Suite
    from cstd_denoising.network.weights import SHIPPED

    if len(lesion_image or []) != len(lesion_mask or []):
        raise typer.BadParameter("Give one --lesion-mask for each --lesion-image.")
    suite = Suite(
        images=images or [],
        weights=weights or SHIPPED,
        compared=compare or [],
        noises=noise or GAUSSIAN_LEVELS,
        library=library,
        wrong_contrast=wrong_contrast,
        repetitions=repetition or [],
        lesions=list(zip(lesion_image or [], lesion_mask or [], strict=True)),
        volumes=volume or [],
        guides=guides or [],
        with_bm3d=bm3d,
        resnet_dir=resnet_dir,
    )
    results = Results(output)
    chosen = {name: run for name, run in suite.experiments(results) if not only or name in only}
    if not chosen:
        raise typer.BadParameter("No experiment has its data.")
    for name, run in chosen.items():
        typer.echo(f"Running {name}", err=True)
        run()
    typer.echo(results.write())
