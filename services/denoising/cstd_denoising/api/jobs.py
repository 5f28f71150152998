"""Admits requests, keeps their bodies on disk, and works on them away from the event loop."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import IO, TypeVar

from anyio import CancelScope, fail_after, to_thread
from fastapi import Request, Response
from prometheus_client import Gauge
from starlette.requests import ClientDisconnect

from cstd_denoising.api.answers import Relay
from cstd_denoising.api.turns import Turns
from cstd_denoising.api.uploads import Upload, is_small, opened
from cstd_denoising.formats.containers import spool
from cstd_denoising.settings import Settings
from cstd_shared.calls import CALL, Abandoned
from cstd_shared.codes import RequestCode

Result = TypeVar("Result")
UPLOADING = Gauge("cstd_uploads", "Requests whose bodies are still arriving.")
WAITING = Gauge("cstd_queue_depth", "Requests that are admitted, and not yet worked on.")
RUNNING = Gauge("cstd_jobs_running", "Requests that are worked on.")


class Jobs:
    """A request has a place only from the end of its body to the end of its work.

    So nothing that others wait for is held at a pace that its caller sets.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._turns = settings, Turns(settings.jobs)
        self._places, self._admitted, self._spooled = settings.jobs + settings.queue, 0, 0
        RUNNING.set_function(lambda: self._turns.taken)
        WAITING.set_function(lambda: self._admitted - self._turns.taken)
        tempfile.gettempdir()  # It is chosen once, and a full disk would be passed over.

    async def run(self, work: Callable[[], Result]) -> Result:
        return await self._run(work, lambda: False)

    async def on_body(self, request: Request, work: Callable[[Upload], Result]) -> Result:
        label = request.headers.get("content-type", "")
        self._check_room()
        async with self._body(request) as file:
            return await self._run(
                lambda: work(opened(file, label, self._settings)), lambda: is_small(file, label)
            )

    async def stream(
        self, request: Request, work: Callable[[Upload], Iterator[str]], media_type: str
    ) -> Response:
        relay = Relay(lambda write: self.on_body(request, lambda upload: write(work(upload))))
        return await relay.response(media_type)

    async def _run(self, work: Callable[[], Result], small: Callable[[], bool]) -> Result:
        self._check_room()
        self._admitted += 1
        try:
            with _while_awaited():
                async with self._turns.one(small):
                    return await to_thread.run_sync(_unless_abandoned, work)
        finally:
            self._admitted -= 1

    def _check_room(self) -> None:
        if self._admitted >= self._places:
            raise RequestCode.BUSY.error("The service has all the work it can take; try again.")

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[IO[bytes]]:
        size = 0
        try:
            with spool() as file:
                with UPLOADING.track_inprogress():
                    async for block in _blocks(request, self._settings.stall_seconds):
                        if self._spooled + len(block) > self._places * self._settings.max_bytes:
                            raise RequestCode.BUSY.error("Too much is being uploaded; try again.")
                        size, self._spooled = size + len(block), self._spooled + len(block)
                        file.write(block)
                yield file
        finally:
            self._spooled -= size


@contextmanager
def _while_awaited() -> Iterator[None]:
    """When the caller leaves, a wait ends at once. A thread is waited for until its next step."""
    with CancelScope() as scope:
        watch = asyncio.create_task(CALL.get().departure())
        watch.add_done_callback(lambda _: scope.cancel())
        try:
            yield
            return
        finally:
            watch.cancel()
    raise ClientDisconnect


def _unless_abandoned(work: Callable[[], Result]) -> Result:
    with suppress(Abandoned):  # Here, since its traceback would keep the images in memory.
        return work()
    raise ClientDisconnect


async def _blocks(request: Request, stall_seconds: float) -> AsyncIterator[bytes]:
    blocks = request.stream()
    while True:
        try:
            with fail_after(stall_seconds):
                block = await anext(blocks, None)
        except TimeoutError:
            detail = f"The body stalled for {stall_seconds:g} s."
            raise RequestCode.TRUNCATED.error(detail) from None
        if block is None:
            return
        yield block
