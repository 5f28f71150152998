"""Answers wait for their callers on disk, so one that is not read holds no turn and no memory."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from cstd_denoising.formats.containers import BLOCK, spool
from cstd_denoising.formats.packing import Packed, Part
from cstd_shared.calls import stop_if_abandoned

Writer = Callable[[Iterable[str]], None]


def from_disk(packed: Packed) -> Response:
    return StreamingResponse(packed.blocks(), headers=packed.headers)


def whole(part: Part) -> Response:
    if len(part.content) <= BLOCK:
        return Response(part.content, media_type=part.media_type)
    file = spool()
    return from_disk(Packed(part.media_type, file, file.write(part.content)))


class Relay:
    """An answer that a thread writes at its own pace, and the caller reads at another."""

    def __init__(self, job: Callable[[Writer], Coroutine[Any, Any, None]]) -> None:
        self._file, self._size = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._news, self._job = asyncio.Event(), asyncio.create_task(job(self._write))
        self._job.add_done_callback(lambda _: self._news.set())

    async def response(self, media_type: str) -> Response:
        """What fails before the first piece still gets its status."""
        await self._news.wait()
        if not self._size and self._job.exception():
            self._file.close()
            await self._job
        return StreamingResponse(self._blocks(), 200, {"X-Accel-Buffering": "no"}, media_type)

    def _write(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            stop_if_abandoned()
            self._file.write(piece.encode())
            self._file.flush()
            self._size = self._file.tell()
            self._job.get_loop().call_soon_threadsafe(self._news.set)

    async def _blocks(self) -> AsyncIterator[bytes]:
        sent = 0
        try:
            while not self._job.done() or sent < self._size:
                self._news.clear()
                if block := os.pread(self._file.fileno(), min(BLOCK, self._size - sent), sent):
                    sent += len(block)
                    yield block
                else:
                    await self._news.wait()
        finally:
            self._job.add_done_callback(lambda _: self._file.close())
        self._job.result()  # An answer that is cut short must not end as a whole one does.
