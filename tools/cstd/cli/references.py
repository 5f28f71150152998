"""cstd library."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cstd.cli.terminal import DataDir, Json, Url, progress
from cstd_shared.errors import InvalidInput

if TYPE_CHECKING:
    from cstd_denoising.formats.containers import Member

BYTES_AT_ONCE, FILES_AT_ONCE = 8 << 20, 64
app = typer.Typer(help="Manage the reference library.", no_args_is_help=True)


@app.command()
def add(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Files, folders, zip or tar.")],
    subject: Annotated[str | None, typer.Option(help="In place of PatientID or folder.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Add clean slices. Empty, noisy and annotated ones are left out."""
    from cstd.client import connect
    from cstd.export.folders import with_folders
    from cstd_denoising.formats.subjects import check_apart
    from cstd_denoising.reports import Ingested

    total, left_out = Ingested(), Counter[str]()
    with ExitStack() as stack:
        members = [member for path in paths for member in with_folders(path, stack)]
        if subject is None:
            check_apart(member.name for member in members)  # The service sees one batch at a time.
        client = stack.enter_context(connect(url, data_dir))
        advance = stack.enter_context(progress("Adding", len(members), "file"))
        for batch in _batches(members, left_out):
            ingested = client.add_references(batch, subject)
            total.ids, total.new = total.ids + ingested.ids, total.new + ingested.new
            left_out.update(ingested.left_out)
            advance(len(batch))
    total.left_out = dict(left_out)
    lines = [f"{total.new} slices added, {len(total.ids) - total.new} already there"]
    lines += [f"{count} left out: {reason}" for reason, count in left_out.most_common()]
    typer.echo(total.model_dump_json() if as_json else "\n".join(lines))
    raise typer.Exit(not total.ids)


def _batches(members: list["Member"], left_out: Counter[str]) -> Iterator[list["Member"]]:
    """An image stays with its sidecars and its .hdr. What cannot be read is counted."""
    from cstd_denoising.formats.names import with_companions

    batch, size = [], 0
    for image, companions in with_companions(members).items():
        try:
            contents = {member: member.read() for member in (image, *companions.values())}
        except InvalidInput as error:
            left_out[error.code] += 1
            continue
        batch += [member._replace(read=content.__bytes__) for member, content in contents.items()]
        size += sum(map(len, contents.values()))
        if size >= BYTES_AT_ONCE or len(batch) >= FILES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@app.command("list")
def list_references(
    offset: Annotated[int, typer.Option(min=0)] = 0,
    limit: Annotated[int, typer.Option(min=0, max=1000)] = 50,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """List references, oldest first. Subjects show by their labels."""
    from cstd.client import connect
    from cstd_shared.schemas import LABEL_DIGITS

    with connect(url, data_dir) as client:
        listing = client.references(offset, limit)
    lines = [
        f"{r.id}  subject {r.subject[:LABEL_DIGITS]}  {r.rows}×{r.columns}  {r.added:%Y-%m-%d}"
        for r in listing.references
    ]
    lines.append(f"{len(listing.references)} of {listing.total} references")
    typer.echo(listing.model_dump_json() if as_json else "\n".join(lines))


@app.command()
def remove(
    ids: Annotated[list[str] | None, typer.Argument(help="References' ids.")] = None,
    subject: Annotated[
        str | None, typer.Option(help="Its name when it was added, or its label.")
    ] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Remove references by id, or all of one subject."""
    from cstd.client import connect

    if not ids and not subject:
        raise typer.BadParameter("Give ids or --subject.")
    with connect(url, data_dir) as client:
        removed = sum(map(client.remove_reference, ids or []))
        removed += client.remove_subject(subject) if subject else 0
    typer.echo(json.dumps({"removed": removed}) if as_json else f"{removed} removed")
    raise typer.Exit(not removed)


@app.command()
def reembed(url: Url = None, data_dir: DataDir = None) -> None:
    """Renew the library's vectors after the embedder has changed."""
    from cstd.client import connect

    with connect(url, data_dir) as client:
        typer.echo(f"{client.reembed()} vectors renewed")


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new folder for the copy.")],
    data_dir: DataDir = None,
) -> None:
    """Copy the library, also while it is in use."""
    from cstd_retrieval.backup import copy_library
    from cstd_retrieval.store import DEFAULT_FOLDER

    typer.echo(f"{copy_library(data_dir or DEFAULT_FOLDER, folder)} references backed up")


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A backup.")],
    data_dir: DataDir = None,
) -> None:
    """Make a backup the library. It never replaces one."""
    from cstd_retrieval.backup import copy_library
    from cstd_retrieval.store import DEFAULT_FOLDER

    typer.echo(f"{copy_library(folder, data_dir or DEFAULT_FOLDER)} references restored")
