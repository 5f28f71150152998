"""Writes zip, tar and multipart/related, one file at a time."""

import io
import secrets
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from cstd_denoising.formats.containers import BLOCK, Kind, spool


class Part(NamedTuple):
    name: str
    media_type: str
    content: bytes


@dataclass(frozen=True)
class Packed:
    media_type: str
    file: IO[bytes]
    size: int

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": self.media_type, "Content-Length": str(self.size)}

    def blocks(self) -> Iterator[bytes]:
        self.file.seek(0)
        while block := self.file.read(BLOCK):
            yield block

    def __del__(self) -> None:
        self.file.close()


def pack(kind: Kind, parts: Iterable[Part]) -> Packed:
    file = spool()
    media_type = {"zip": _zip, "tar": _tar, "multipart": _multipart}[kind](file, parts)
    return Packed(media_type, file, file.tell())


def _zip(file: IO[bytes], parts: Iterable[Part]) -> str:
    with zipfile.ZipFile(file, "w") as archive:
        for part in parts:
            archive.writestr(zipfile.ZipInfo(part.name), part.content)
    return "application/zip"


def _tar(file: IO[bytes], parts: Iterable[Part]) -> str:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for part in parts:
            entry = tarfile.TarInfo(part.name)
            entry.size = len(part.content)
            archive.addfile(entry, io.BytesIO(part.content))
    return "application/x-tar"


def _multipart(file: IO[bytes], parts: Iterable[Part]) -> str:
    boundary, first_type = secrets.token_hex(16), None
    for part in parts:
        first_type = first_type or part.media_type
        head = f"--{boundary}\r\nContent-Type: {part.media_type}\r\n"
        head += f"Content-Length: {len(part.content)}"
        file.writelines([head.encode(), b"\r\n\r\n", part.content, b"\r\n"])
    file.write(f"--{boundary}--\r\n".encode())
    return f'multipart/related; type="{first_type}"; boundary={boundary}'
