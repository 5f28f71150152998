"""Denoises an export into a folder, one series at a time, and resumes."""

import gzip
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from cstd.client import Client
from cstd.export.folders import UNBOUNDED
from cstd.export.journal import Journal, write_whole
from cstd_denoising.formats.containers import GZIP, Member, with_distinct_names
from cstd_denoising.formats.scan import MARK
from cstd_denoising.formats.series import group
from cstd_denoising.options import Options
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.reports import REPORT, Entry, Report
from cstd_shared.errors import Conflict, InvalidInput, TooLarge


def denoise_export(
    client: Client,
    members: list[Member],
    helping: list[Member],
    folder: Path,
    options: Options,
    advance: Callable[[int], object],
) -> Report:
    report, journal = Report(model=client.model(), entries=[]), Journal(folder)
    for series in group(with_distinct_names(members), UNBOUNDED):
        files, unreadable = _digests([*series.members, *helping])
        report.entries += unreadable
        fingerprint = hashlib.sha256(
            repr((report.model, options, [*files.values()])).encode()
        ).hexdigest()
        entries = journal.finished(fingerprint)
        if entries is None:
            entries = []
            for entry, content in _denoise(client, list(files), helping, options):
                if entry.output and content is not None:
                    journal.write(entry.output, content, fingerprint)
                entries.append(entry)
            # What a retry might do better is not recorded as finished.
            if not any(e.status == "refused" or e.retrieval == "unavailable" for e in entries):
                journal.finish(fingerprint, entries)
        report.entries += entries
        advance(len(series.members))
    journal.write(REPORT, report.model_dump_json(indent=1).encode())
    return report


def denoise_file(
    client: Client, member: Member, helping: list[Member], path: Path, options: Options
) -> Report:
    files = [Member("file", member.read), *helping]
    [(entry, content)] = _denoise(client, files, helping, options)
    if content is not None:
        replace_own(path, _zipped_like(path, content))
    written = {"name": member.name, "output": None if content is None else str(path)}
    return Report(model=client.model(), entries=[entry.model_copy(update=written)])


def replace_own(path: Path, content: bytes) -> None:
    """A result replaces an earlier result, but no image that could be a source."""
    if path.exists() and not _replaceable(path.read_bytes()):
        raise Conflict("in_the_way", f"{path} is not from cstd, and would be overwritten.")
    write_whole(path, content)


def _replaceable(content: bytes) -> bool:
    if not content or content.startswith(b"\x93NUMPY"):  # .npy has no place for our mark.
        return True
    return MARK.encode() in (gzip.decompress(content) if content.startswith(GZIP) else content)


def _zipped_like(path: Path, content: bytes) -> bytes:
    """Readers of NIfTI go by the name."""
    if path.suffix == ".gz" and not content.startswith(GZIP):
        return gzip.compress(content, 1, mtime=0)
    return (
        gzip.decompress(content) if path.suffix == ".nii" and content.startswith(GZIP) else content
    )


def with_guide(
    options: Options, files: list[Member], role: Literal["guide", "prior"] = "guide"
) -> tuple[Options, list[Member]]:
    """The options that name the one series among `files` as guide or prior, and its files."""
    if not files:
        return options, []
    found = group([Member(f".{role}/{n}", file.read) for n, file in enumerate(files)], UNBOUNDED)
    dicom = [series for series in found if series.name != series.members[0].name]
    if len(dicom or found) != 1:
        code = ExamCode.GUIDE_UNUSABLE if role == "guide" else ExamCode.PRIOR_UNUSABLE
        raise code.error(f"A {role} is one series, not {len(dicom or found)}.")
    [series] = dicom or found
    return options.model_copy(update={role: series.name}), series.members


def _digests(members: list[Member]) -> tuple[dict[Member, tuple[str, str]], list[Entry]]:
    digests, unreadable = {}, []
    for member in members:
        try:
            digests[member] = member.name, hashlib.sha256(member.read()).hexdigest()
        except InvalidInput as error:
            unreadable.append(Entry.rejecting(member.name, error))
    return digests, unreadable


def _denoise(
    client: Client, members: list[Member], helping: list[Member], options: Options
) -> Iterator[tuple[Entry, bytes | None]]:
    own = [member for member in members if member not in helping]
    try:
        results = client.denoise_series(members, options) if own else ()
        yield from (
            (entry, content) for entry, content in results if entry.status not in ("guide", "prior")
        )
    except (TooLarge, Conflict) as error:
        yield from ((Entry.rejecting(member.name, error), None) for member in own)
