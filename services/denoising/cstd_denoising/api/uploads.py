"""A request's body as the files that it holds."""

import os
from functools import partial
from typing import IO, Any, NamedTuple

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Kind, Member, boundary_of, unpack
from cstd_denoising.formats.limits import Limits
from cstd_shared.calls import stop_if_abandoned
from cstd_shared.errors import CstdError

SMALL = Limits(max_bytes=3 << 20)  # A 16-bit slice of 1024×1024 fits.
BINARY = {"schema": {"type": "string", "format": "binary"}}
FILE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The file, or a zip, tar or multipart/related of files. Content decides.",
        "content": {"application/octet-stream": BINARY},
    }
}


class Upload(NamedTuple):
    container: Kind | None
    members: list[Member]


def opened(file: IO[bytes], label: str, limits: Limits) -> Upload:
    def whole() -> bytes:
        file.seek(0)
        return file.read()

    container, members = unpack(file, limits, boundary_of(label)) or (None, [])
    if container is None:
        return Upload(None, [Member("file", whole)])
    if container == "multipart" and label.startswith("multipart/form-data"):
        detail = "Send the file as the body (curl --data-binary), not as a form."
        raise FileCode.FORM_DATA.error(detail)
    if not members:
        raise FileCode.EMPTY.error(f"The {container} content holds no file.")
    return Upload(container, [m._replace(read=partial(_read, m)) for m in members])


def is_small(file: IO[bytes], label: str) -> bool:
    """By what it unpacks to, since a long series can gzip to little."""
    try:
        SMALL.check_bytes(file.seek(0, os.SEEK_END))
        for member in opened(file, label, SMALL).members:
            member.plain(SMALL)
    except CstdError:
        return False
    return True


def _read(member: Member) -> bytes:
    stop_if_abandoned()  # To sort and decode thousands of files is a single stage.
    return member.read()
