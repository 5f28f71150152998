"""Request bodies: kept on disk, and worked on away from the event loop."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from cstd_denoising.formats.containers import Kind, Member, boundary_of, spool, unpack
from cstd_denoising.formats.limits import Limits
from cstd_shared.errors import InvalidInput, UnsupportedFormat

Result = TypeVar("Result")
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


class Jobs:
    def __init__(self, at_once: int, limits: Limits) -> None:
        self._limiter, self._limits = CapacityLimiter(at_once), limits

    async def run(self, work: Callable[[], Result]) -> Result:
        return await to_thread.run_sync(work, limiter=self._limiter)

    async def on_body(self, request: Request, work: Callable[[Upload], Result]) -> Result:
        label = request.headers.get("content-type", "")
        with spool() as file:
            async for block in request.stream():
                file.write(block)

            def whole() -> bytes:
                file.seek(0)
                return file.read()

            def job() -> Result:
                file.seek(0)
                container, members = unpack(file, self._limits, boundary_of(label)) or (None, [])
                if container is None:
                    return work(Upload(None, [Member("file", whole)]))
                if container == "multipart" and label.startswith("multipart/form-data"):
                    detail = "Send the file as the body (curl --data-binary), not as a form."
                    raise UnsupportedFormat("form_data", detail)
                if not members:
                    raise InvalidInput("empty", f"The {container} content holds no file.")
                return work(Upload(container, members))

            return await self.run(job)
