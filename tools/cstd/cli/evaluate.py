"""cstd evaluate."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from cstd.cli.terminal import ResnetDir
from cstd.extras import require

GAUSSIAN_LEVELS = ["gaussian:0.05", "gaussian:0.1", "gaussian:0.2"]
EXPERIMENTS = (
    "methods",
    "safety",
    "references",
    "repetitions",
    "lesions",
    "own-images",
    "priors",
    "series",
)
Patterns = list[str] | None
Files = list[Path] | None
Threshold = float | None
site = partial(Option, rich_help_panel="A site's acceptance test")


def evaluate(
    images: Annotated[Patterns, typer.Argument(help="Clean images to add noise to.")] = None,
    output: Annotated[Path, Option("--output", "-o", file_okay=False)] = Path("runs/evaluation"),
    weights: Annotated[
        Path | None, Option(exists=True, help="In place of the shipped ones.")
    ] = None,
    url: Annotated[
        str | None,
        Option(help="A running service, for repetitions, own-images, priors and series."),
    ] = None,
    compare: Annotated[Files, Option(exists=True, help="Other weights from cstd train.")] = None,
    noise: Annotated[
        Patterns, Option(help="gaussian, rician or scanner, as in rician:0.1.")
    ] = None,
    library: Annotated[str | None, Option(help="Clean images to retrieve from.")] = None,
    wrong_contrast: Annotated[str | None, Option(help="Clean images of another contrast.")] = None,
    wrong_organ: Annotated[str | None, Option(help="Clean images of another organ.")] = None,
    lesion_image: Annotated[Files, Option(exists=True, help="A volume with lesions.")] = None,
    lesion_mask: Annotated[Files, Option(exists=True, help="Its labels.")] = None,
    volume: Annotated[Patterns, Option(help="A clean volume, to try neighbours on.")] = None,
    guides: Annotated[Patterns, Option(help="Another contrast of each image, in order.")] = None,
    exam: Annotated[Patterns, Option(help="A clean volume, to try a prior on.")] = None,
    prior: Annotated[Patterns, Option(help="The same patient's other exam.")] = None,
    simulated_series: Annotated[
        bool, Option("--simulated-series", help="Try 4-D series whose truth is known.")
    ] = False,
    time_series: Annotated[Patterns, Option(help="A real one, to paint activations in.")] = None,
    bm3d: Annotated[bool, Option("--bm3d", help="Add BM3D and BM4D, if you have them.")] = False,
    only: Annotated[Patterns, Option(help=f"Any of {', '.join(EXPERIMENTS)}.")] = None,
    resnet_dir: ResnetDir = None,
    repetition: Annotated[
        Patterns, site(help="Each real repetition of one scan, or a file or folder with all.")
    ] = None,
    runs: Annotated[
        int | None, site(min=2, help="How many times one series runs through its protocol.")
    ] = None,
    strength: Annotated[float, site(help="As for cstd denoise.")] = 1.0,
    series: Annotated[
        Literal["auto", "diffusion", "time", "none"], site(help="As for cstd denoise.")
    ] = "auto",
    floor: Annotated[Literal["auto", "keep"], site(help="As for cstd denoise.")] = "auto",
    force: Annotated[bool, site("--force", help="As for cstd denoise.")] = False,
    least_worth: Annotated[Threshold, site(min=0, help="Averages.")] = None,
    most_shift: Annotated[Threshold, site(min=0, help="Percent of the tissue's mean.")] = None,
    least_sharpness: Annotated[Threshold, site(min=0, help="Percent of edge steepness.")] = None,
    least_lesions: Annotated[Threshold, site(min=0, help="Percent of lesion contrast.")] = None,
    check: Annotated[bool, site("--check", help="Exit with 1 unless it is a pass.")] = False,
) -> None:
    """Measure quality and safety. Each experiment runs if its data is given, by path or glob."""
    require("all")
    if len(lesion_image or []) != len(lesion_mask or []):
        raise typer.BadParameter("Give one --lesion-mask for each --lesion-image.")
    if len(exam or []) != len(prior or []):
        raise typer.BadParameter("Give one --prior for each --exam.")
    if url and weights:
        raise typer.BadParameter("A running service has its own weights: give --url or --weights.")
    if unknown := set(only or []) - set(EXPERIMENTS):
        raise typer.BadParameter(f"There is no experiment {', '.join(sorted(unknown))}.")

    from cstd.evaluation.acceptance.page import PAGE
    from cstd.evaluation.acceptance.verdict import Thresholds
    from cstd.evaluation.results import Results
    from cstd.evaluation.suite import Acceptance, Suite
    from cstd_denoising.network.weights import SHIPPED
    from cstd_denoising.options import Options

    options = Options(strength=strength, series=series, floor=floor, force=force)
    limits = {
        "least_worth": least_worth,
        "most_shift": most_shift,
        "least_sharpness": least_sharpness,
        "least_lesions": least_lesions,
    }
    thresholds = Thresholds(**{name: value for name, value in limits.items() if value is not None})
    wrong = {"wrong contrast": wrong_contrast, "wrong organ": wrong_organ}
    with ExitStack() as services:
        suite = Suite(
            results=Results(output),
            services=services,
            url=url,
            images=images or [],
            weights=weights or SHIPPED,
            compared=compare or [],
            noises=noise or GAUSSIAN_LEVELS,
            library=library,
            wrong={name: pattern for name, pattern in wrong.items() if pattern},
            acceptance=Acceptance(repetition or [], runs, options, thresholds),
            lesions=list(zip(lesion_image or [], lesion_mask or [], strict=True)),
            volumes=volume or [],
            guides=guides or [],
            exams=list(zip(exam or [], prior or [], strict=True)),
            simulated_series=simulated_series,
            time_series=time_series or [],
            with_bm3d=bm3d,
            resnet_dir=resnet_dir,
        )
        chosen = {
            name: run for name, run in suite.experiments().items() if name in (only or [name])
        }
        if not chosen:
            raise typer.BadParameter("No experiment has its data.")
        for name, run in chosen.items():
            typer.echo(f"Running {name}", err=True)
            run()
    typer.echo(suite.results.write())
    if suite.verdict:
        typer.echo(f"Acceptance test: {suite.verdict}. See {output / PAGE}")
    if check and suite.verdict != "pass":
        raise typer.Exit(1)
