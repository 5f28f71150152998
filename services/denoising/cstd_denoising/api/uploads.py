"""A request's body as the files that it holds."""

from typing import IO, Any, NamedTuple

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Kind, Member, boundary_of, unpack
from cstd_denoising.formats.limits import Limits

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
    return Upload(container, members)
