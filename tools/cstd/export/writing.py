"""Writes files whole, and never over one that could be a source."""

import gzip
import zlib
from pathlib import Path

from cstd_denoising.formats.containers import GZIP
from cstd_denoising.formats.scan import MARK
from cstd_shared.errors import Conflict


def in_the_way(detail: str) -> Conflict:
    return Conflict("in_the_way", detail)


def foreign(path: Path) -> Conflict:
    return in_the_way(f"{path} is not from cstd, and would be overwritten.")


def write_whole(path: Path, content: bytes) -> None:
    """A reader never finds half a file, and no link is followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:60]}.part")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def replace_own(path: Path, content: bytes) -> None:
    if path.exists() and not is_own(path):
        raise foreign(path)
    write_whole(path, content)


def is_own(path: Path) -> bool:
    """Whether it bears our mark, or has nothing to lose."""
    content = path.read_bytes()
    if not content or content.startswith(b"\x93NUMPY"):  # .npy has no place for the mark.
        return True
    try:
        return MARK.encode() in (gzip.decompress(content) if content.startswith(GZIP) else content)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
