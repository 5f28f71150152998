"""cstd denoise."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cstd.cli.terminal import DataDir, Json, Url, progress
from cstd_denoising.formats.codes import FileCode
from cstd_shared.errors import Conflict

if TYPE_CHECKING:
    from cstd_denoising.reports import Report


def denoise(
    source: Annotated[Path, typer.Argument(exists=True, help="A file, folder, zip or tar.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A file for one file, else a folder.")
    ],
    strength: Annotated[float, typer.Option(help="0 is the source, 1 the network's output.")] = 1.0,
    sigma: Annotated[float | None, typer.Option(help="The noise level, in stored values.")] = None,
    reference: Annotated[str, typer.Option(help="auto, none, or ids.")] = "auto",
    guide: Annotated[
        Path | None, typer.Option(exists=True, help="Another series of the same patient.")
    ] = None,
    prior: Annotated[
        str | None,
        typer.Option(metavar="PATH|auto", help="The patient's other exam; auto asks the library."),
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="Whose scan this is, by the name that the library knows.")
    ] = None,
    series: Annotated[
        Literal["auto", "diffusion", "time", "none"],
        typer.Option(help="How the volumes of a 4-D series help each other."),
    ] = "auto",
    floor: Annotated[
        Literal["auto", "keep"], typer.Option(help="keep leaves the magnitude floor in.")
    ] = "auto",
    echoes: Annotated[bool, typer.Option(help="Let echoes guide each other.")] = True,
    neighbours: Annotated[bool, typer.Option(help="Draw on adjacent slices.")] = True,
    force: Annotated[
        bool, typer.Option("--force", help="Also take what looks lossy, denoised or like a map.")
    ] = False,
    noise_map: Annotated[
        bool, typer.Option("--noise-map", help="Write the noise map, as .npy.")
    ] = False,
    preview: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="A PNG that shows what was done to each middle slice."),
    ] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Denoise a file or a whole export. Run it again to resume."""
    from cstd.client import connect
    from cstd.export.batch import denoise_export, denoise_file, with_guide
    from cstd.export.folders import files_in, is_plain_file
    from cstd_denoising.options import Options

    options = Options(
        strength=strength,
        sigma=sigma,
        reference=reference,
        neighbours=neighbours,
        guide="echo" if echoes else "none",
        prior="auto" if prior == "auto" else None,
        subject=subject,
        series=series,
        floor=floor,
        force=force,
        output="noise" if noise_map else "image",
    )
    exam = Path(prior) if prior and prior != "auto" else None
    if exam and not exam.exists():
        raise typer.BadParameter(f"Path '{exam}' does not exist.", param_hint="--prior")
    if output.exists() and any(output.samefile(path) for path in (source, guide, exam) if path):
        raise Conflict("in_the_way", "The output would overwrite its source.")
    if preview and preview.resolve() == output.resolve():
        raise Conflict("in_the_way", "The preview would overwrite the output.")
    with ExitStack() as stack:
        members, guides, priors = (
            files_in(path, stack, output) if path else [] for path in (source, guide, exam)
        )
        for path, files in ((source, members), (guide, guides), (exam, priors)):
            if path and not files:
                raise FileCode.EMPTY.error(f"{path} holds no file.")
        options, guides = with_guide(options, guides)
        options, priors = with_guide(options, priors, "prior")
        helping = guides + priors
        client = stack.enter_context(connect(url, data_dir))
        if is_plain_file(source) and not output.is_dir():
            report = denoise_file(client, members[0], helping, output, options)
        else:
            with progress("Denoising", len(members), "file") as advance:
                report = denoise_export(client, members, helping, output, options, advance)
        if preview:
            from cstd.cli.preview import write_preview

            write_preview(client, members, helping, options, preview)
    typer.echo(report.model_dump_json(indent=1) if as_json else _summary(report))
    statuses = {entry.status for entry in report.entries}
    raise typer.Exit("refused" in statuses or "denoised" not in statuses)


def _summary(report: "Report") -> str:
    counts: Counter[str] = Counter()
    for entry in report.entries:
        if entry.status != "denoised":
            counts[f"{entry.status.replace('_', ' ')} ({entry.code}): {entry.detail}"] += 1
        elif entry.references:
            counts["denoised with a reference"] += 1
        else:
            counts[f"denoised without a reference (library {entry.retrieval})"] += 1
    return "\n".join(f"{count} {what}" for what, count in counts.items())
