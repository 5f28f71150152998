"""Denoises one image into a file, with its sidecars beside it."""

import gzip
from pathlib import Path

from cstd.client import Client
from cstd.export.sending import Job
from cstd.export.writing import foreign, is_own, write_whole
from cstd.private import Private
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import GZIP, Member
from cstd_denoising.formats.names import split
from cstd_denoising.reports import Report

PAIR = (".hdr", ".img")


def denoise_file(client: Client | Private, files: list[Member], path: Path, job: Job) -> Report:
    """`files` are the image and its companions."""
    targets = _targets(files, path) if job.options.output == "image" else {files[0].name: path}
    results = {entry.name: (entry, content) for entry, content in job.results(client, files)}
    contents = {}
    if results[files[0].name][1] is not None:
        for file in (file for file in files if file.name in targets):
            content, target = results[file.name][1], targets[file.name]
            contents[target] = file.read() if content is None else _zipped_like(target, content)
    _write(contents, next((t for t in targets.values() if split(t.name)[1] == ".hdr"), path))
    for name, (entry, _) in results.items():
        entry.output = str(targets[name]) if contents and name in targets else None
    return Report(model=client.model(), entries=[results[file.name][0] for file in files])


def _targets(files: list[Member], path: Path) -> dict[str, Path]:
    stem, suffix = split(path.name)
    kinds = {file.name: split(file.name)[1] for file in files}
    if ".hdr" in kinds.values() and len(files) > 1:
        if suffix not in PAIR:
            raise FileCode.HALF_A_PAIR.error("A pair's result is a pair: give -o a .hdr or .img.")
        named = suffix
    else:
        named = kinds[files[0].name]
    return {
        name: path if kind == named else path.with_name(stem + name.removeprefix(split(name)[0]))
        for name, kind in kinds.items()
    }


def _write(contents: dict[Path, bytes], marked: Path) -> None:
    """Nothing but an earlier result is replaced. Its companions go by the file with the mark."""
    if not (marked.exists() and is_own(marked)):
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise foreign(path)
    for path, content in contents.items():
        write_whole(path, content)


def _zipped_like(path: Path, content: bytes) -> bytes:
    """Readers of NIfTI go by the name."""
    zipped = content.startswith(GZIP)
    if path.suffix == ".gz" and not zipped:
        return gzip.compress(content, 1, mtime=0)
    return gzip.decompress(content) if path.suffix in (".nii", *PAIR) and zipped else content
