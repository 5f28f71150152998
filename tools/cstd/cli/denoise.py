"""cstd denoise."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cstd.cli.terminal import DataDir, Json, Url, progress
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.runtime import loading

if TYPE_CHECKING:
    from cstd_denoising.reports import Report

MOST_NAMED = 20


def denoise(
    source: Annotated[
        Path, typer.Argument(exists=True, help="A file, folder, BIDS data set, zip or tar.")
    ],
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
    with loading():
        from cstd.client import connect
        from cstd.export import bids
        from cstd.export.batch import Batch, denoise_export
        from cstd.export.folders import files_in, is_plain_file
        from cstd.export.sending import Job
        from cstd.export.single import denoise_file
        from cstd.export.writing import in_the_way
        from cstd.private import in_process
        from cstd_denoising.formats.containers import with_distinct_names
        from cstd_denoising.options import Options
    from cstd_denoising.reports import REPORT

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
        raise in_the_way("The output would overwrite its source.")
    if preview and preview.resolve() == output.resolve():
        raise in_the_way("The preview would overwrite the output.")
    is_bids = bids.is_dataset(source)
    with ExitStack() as stack:
        members = bids.files_of(source, output) if is_bids else files_in(source, stack, output)
        members = with_distinct_names(members)
        if not members:
            raise FileCode.EMPTY.error(f"{source} holds no file.")
        job = Job(options)
        job = job.helped_by("guide", files_in(guide, stack, output)) if guide else job
        job = job.helped_by("prior", files_in(exam, stack, output)) if exam else job
        single, here = is_plain_file(source) and not output.is_dir(), not (url or preview)
        if single and here:
            report = denoise_file(stack.enter_context(in_process(data_dir)), members, output, job)
        elif single:
            client = stack.enter_context(connect(url, data_dir))
            report = denoise_file(client, members, output, job)
        else:
            client = stack.enter_context(connect(url, data_dir))
            derivative = is_bids and not noise_map
            run = bids.denoise_dataset if derivative else denoise_export
            batch = Batch(
                client, source, output, job, bids.REPORT_IN_CODE if derivative else REPORT
            )
            with progress("Denoising", len(members), "file") as advance:
                report = run(batch, members, advance)
        if preview:
            from cstd.cli.preview import write_preview

            written = {entry.name for entry in report.entries if entry.output}
            write_preview(client, [m for m in members if m.name in written], job, preview)
    refused = [entry for entry in report.entries if entry.status == "refused"]
    for entry in refused[:MOST_NAMED]:
        typer.echo(f"cstd: {entry.name!r} was refused. {entry.detail}", err=True)
    typer.echo(report.model_dump_json(indent=1) if as_json else _summary(report))
    raise typer.Exit(bool(refused) or all(entry.status != "denoised" for entry in report.entries))


def _summary(report: "Report") -> str:
    counts: Counter[str] = Counter()
    for entry in report.entries:
        if entry.status in ("guide", "prior"):
            counts[f"used as the {entry.status}"] += 1
        elif entry.status != "denoised":
            status = "carried over" if entry.output else entry.status.replace("_", " ")
            counts[f"{status} ({entry.code}): {entry.detail}"] += 1
        elif entry.prior == "used":
            counts["denoised with a prior"] += 1
        elif entry.prior:
            counts[f"denoised without a prior ({entry.prior.replace('_', ' ')})"] += 1
        elif "volumes" in entry.drew_on:
            counts[f"denoised as a {entry.series} series"] += 1
        elif entry.references:
            counts["denoised with a reference"] += 1
        else:
            counts[f"denoised without a reference (library {entry.retrieval})"] += 1
    return "\n".join(f"{count} {what}" for what, count in counts.items())
