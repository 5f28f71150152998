"""Zip, tar and multipart/related. Files stay on disk until each is needed."""

import gzip
import io
import os
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Literal, NamedTuple

from python_multipart.multipart import MultipartParser, parse_options_header

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.limits import Limits, Tally, parsing
from cstd_denoising.reports import REPORT
from cstd_shared.codes import RequestCode

GZIP = b"\x1f\x8b"
BLOCK = 1 << 20
IN_MEMORY = 8 << 20

Kind = Literal["zip", "tar", "multipart"]


class Member(NamedTuple):
    name: str
    """A relative path that stays below the folder that it is joined to."""
    read: Callable[[], bytes]
    tally: Tally | None = None
    """Shared by the files that came in one container."""

    def charge(self, size: int, limits: Limits) -> None:
        """Holds what it unpacks to, with all that came with it, against the limit."""
        (self.tally or Tally()).count(self.name, size, limits)

    def plain(self, limits: Limits) -> tuple[bytes, bool]:
        """Its content, and whether that had to be gunzipped."""
        content = self.read()
        self.charge(len(content), limits)
        if not content.startswith(GZIP):
            return content, False
        plain = io.BytesIO()
        _gunzip(io.BytesIO(content), plain, partial(self.charge, limits=limits))
        return plain.getvalue(), True


class _Spool(SpooledTemporaryFile[bytes]):
    def write(self, block: Any) -> int:
        try:
            written = super().write(block)
            self.flush()  # Or a full disk would show at some later seek, inside a parser.
        except OSError as error:
            detail = f"The temporary folder has no room ({error.strerror})."
            raise RequestCode.NO_SPACE.error(detail) from None
        return written

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what had no room.
            super().close()

    def writelines(self, blocks: Iterable[Any]) -> None:
        for block in blocks:
            self.write(block)


def spool() -> IO[bytes]:
    """A file that has no name, so nothing stays behind when the process dies."""
    return _Spool(IN_MEMORY)


def gunzip(file: IO[bytes], limits: Limits) -> IO[bytes]:
    plain = spool()
    _gunzip(file, plain, limits.check_bytes)
    plain.seek(0)
    return plain


def _gunzip(file: IO[bytes], plain: IO[bytes], check_size: Callable[[int], None]) -> None:
    file.seek(0)
    with parsing("gzip stream"), gzip.open(file) as stream:
        while block := stream.read(BLOCK):
            check_size(plain.tell() + len(block))
            plain.write(block)


def recognise(file: IO[bytes], boundary: bytes = b"") -> Kind | None:
    start = _start(file)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if start[257:262] == b"ustar":
        return "tar"
    return "multipart" if _delimiter(start, boundary) else None


def unpack(
    file: IO[bytes], limits: Limits, boundary: bytes = b""
) -> tuple[Kind, list[Member]] | None:
    """The files in a container, gzipped or not. None if `file` is no container."""
    kind = recognise(file, boundary)
    if kind is None:
        return None
    if _span(file, 0, len(GZIP)) == GZIP:
        file = gunzip(file, limits)
    file.seek(0)
    readers: dict[Kind, Callable[[IO[bytes], Limits], list[Member]]] = {
        "zip": _zip_members,
        "tar": _tar_members,
        "multipart": partial(_parts, boundary),
    }
    with parsing(f"{kind} content"):
        members, tally = with_distinct_names(readers[kind](file, limits)), Tally()
    return kind, [member._replace(tally=tally) for member in members]


def _start(file: IO[bytes]) -> bytes:
    start = _span(file, 0, 1024)
    if start.startswith(GZIP):
        file.seek(0)
        with parsing("gzip stream"):
            return gzip.GzipFile(fileobj=file, mode="rb").read(1024)
    return start


def _delimiter(start: bytes, boundary: bytes) -> re.Match[bytes] | None:
    """The first boundary line: the declared one, or else one that opens the body."""
    declared = boundary and re.search(rb"(?m)^--(%b)" % re.escape(boundary), start)
    return declared or re.match(rb"\s*--([!-~][ -~]*)\r\n(?i:content-)", start)


def with_distinct_names(members: Iterable[Member]) -> list[Member]:
    """From each other and from the report's, also where a file system ignores case."""
    named: dict[str, Member] = {}
    repeats: Counter[str] = Counter()
    for member in members:
        parts = PurePosixPath(member.name.replace("\\", "/").replace(":", "_")).parts
        name = "/".join(part for part in parts if part.strip("/.")) or "file"
        name = first = name.encode(errors="replace").decode()
        while name.lower() in named or name.lower().partition("/")[0] == REPORT:
            repeats[first.lower()] += 1
            name = f"duplicate-{repeats[first.lower()]}/{first}"
        named[name.lower()] = member._replace(name=name)
    return list(named.values())


def _zip_members(file: IO[bytes], limits: Limits) -> list[Member]:
    archive = zipfile.ZipFile(file)
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    limits.check_series(len(entries), 0)
    limits.check_bytes(sum(entry.file_size for entry in entries))

    def read(entry: zipfile.ZipInfo) -> bytes:
        if entry.flag_bits & 1:
            raise FileCode.ENCRYPTED.error()
        with parsing("zip entry"), archive.open(entry) as stream:
            return stream.read(entry.file_size + 1)  # Bounded, in case the stated size is a lie.

    return [Member(entry.filename, partial(read, entry)) for entry in entries]


def _tar_members(file: IO[bytes], limits: Limits) -> list[Member]:
    members: list[Member] = []
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            limits.check_series(len(members), 0)
            if entry.isfile():
                members.append(
                    Member(entry.name, partial(_span, file, entry.offset_data, entry.size))
                )
    return members


def _parts(boundary: bytes, file: IO[bytes], limits: Limits) -> list[Member]:
    delimiter = _delimiter(_start(file), boundary)
    assert delimiter is not None
    bodies, starts, ended = spool(), [], []

    def begin() -> None:
        starts.append(bodies.tell())
        limits.check_series(len(starts), 0)

    def data(block: bytes, first: int, last: int) -> None:
        bodies.write(block[first:last])

    parser = MultipartParser(
        delimiter[1],
        {"on_part_begin": begin, "on_part_data": data, "on_end": lambda: ended.append(1)},
    )
    file.seek(delimiter.start(1) - 2)
    while not ended and (block := file.read(BLOCK)):
        limits.check_bytes(file.tell())
        parser.write(block)
    if not ended:
        raise RequestCode.TRUNCATED.error("The multipart body ends before its closing boundary.")
    ends = [*starts[1:], bodies.seek(0, os.SEEK_END)]
    return [
        Member(f"part-{n}", partial(_span, bodies, first, last - first))
        for n, (first, last) in enumerate(zip(starts, ends, strict=False), 1)
    ]


def _span(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def boundary_of(content_type: str | None) -> bytes:
    return parse_options_header(content_type)[1].get(b"boundary", b"")
