"""The files of an export: a file, an archive, or nested folders with both."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from cstd_denoising.formats.containers import Member, recognise, unpack
from cstd_denoising.formats.limits import Limits
from cstd_shared.errors import InvalidInput

# A user's own export may be any size; the service's limits apply to each series.
UNBOUNDED = Limits(max_bytes=1 << 42, max_frames=1 << 24)


def files_in(path: Path, stack: ExitStack, skipped: Path | None = None) -> list[Member]:
    """Named relative to `path`, or by its own name if it is a plain file.

    Archives stay open until `stack` closes. The folder `skipped` is not entered.
    """
    if not path.is_dir():
        return _archived(path, stack) or [Member(path.name, path.read_bytes)]
    members = []
    for file in _walk(path, skipped):
        name, inside = file.relative_to(path).as_posix(), None
        with suppress(InvalidInput):  # The service will say what is wrong with it.
            inside = _archived(file, stack)
        members += [Member(f"{name}/{m.name}", m.read) for m in inside or []]
        if not inside:
            members.append(Member(name, file.read_bytes))
    return members


def with_folders(path: Path, stack: ExitStack) -> list[Member]:
    """Named so that each file's folder shows, since that can be its subject."""
    folder = (path.parent if is_plain_file(path) else path).resolve().name
    return [Member(f"{folder}/{member.name}", member.read) for member in files_in(path, stack)]


def is_plain_file(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return recognise(file) is None


def _walk(root: Path, skipped: Path | None) -> Iterator[Path]:
    seen = {skipped.resolve()} if skipped else set()
    for folder, folders, files in os.walk(root, followlinks=True):
        seen.add(Path(folder).resolve())
        folders[:] = sorted(name for name in folders if Path(folder, name).resolve() not in seen)
        yield from (file for name in sorted(files) if (file := Path(folder, name)).is_file())


def _archived(path: Path, stack: ExitStack) -> list[Member] | None:
    with ExitStack() as opened:
        file: IO[bytes] = opened.enter_context(path.open("rb"))
        found = unpack(file, UNBOUNDED)
        if found:
            stack.enter_context(opened.pop_all())
    return found[1] if found else None
