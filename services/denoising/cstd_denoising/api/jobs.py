"""Admits requests, keeps their bodies on disk, and works on them away from the event loop."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from itertools import chain
from typing import IO, TypeVar

from anyio import Semaphore, fail_after, move_on_after, to_thread
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Gauge
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from cstd_denoising.api.uploads import Upload, opened
from cstd_denoising.formats.containers import spool
from cstd_denoising.settings import Settings
from cstd_shared.codes import RequestCode

Result = TypeVar("Result")
STALL_SECONDS = 60  # A caller that has gone silent must not keep its place for ever.
WAITING = Gauge("cstd_queue_depth", "Requests that are admitted, and not yet worked on.")
RUNNING = Gauge("cstd_jobs_running", "Requests that are worked on.")


class Jobs:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._turns, self._admitted = settings, Semaphore(settings.jobs), 0
        RUNNING.set_function(self._running)
        WAITING.set_function(lambda: self._admitted - self._running())

    async def run(self, work: Callable[[], Result]) -> Result:
        with self._place():
            async with self._turns:
                return await to_thread.run_sync(work)

    async def on_body(self, request: Request, work: Callable[[Upload], Result]) -> Result:
        async with self._upload(request) as upload:
            return await to_thread.run_sync(lambda: work(upload()))

    async def stream(
        self, request: Request, work: Callable[[Upload], Iterator[str]], media_type: str
    ) -> Response:
        """What fails before the first piece still gets its status."""
        async with AsyncExitStack() as stack:
            upload = await stack.enter_async_context(self._upload(request))
            pieces = work(await to_thread.run_sync(upload))
            first = await to_thread.run_sync(pieces.__next__)
            return HeldStream(chain([first], pieces), media_type, stack.pop_all())

    def _running(self) -> int:
        return self._settings.jobs - self._turns.value

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self._admitted >= self._settings.jobs + self._settings.queue:
            raise RequestCode.BUSY.error(
                "The service has all the work that it can take; try again."
            )
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def _upload(self, request: Request) -> AsyncIterator[Callable[[], Upload]]:
        with self._place(), spool() as file:
            await _receive(request, file)
            async with self._turns:
                if await request.is_disconnected():
                    raise ClientDisconnect
                label = request.headers.get("content-type", "")
                yield lambda: opened(file, label, self._settings)


class HeldStream(StreamingResponse):
    """Keeps its request's turn until it has been sent."""

    def __init__(self, pieces: Iterator[str], media_type: str, held: AsyncExitStack) -> None:
        super().__init__(pieces, headers={"X-Accel-Buffering": "no"}, media_type=media_type)
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            with move_on_after(STALL_SECONDS):
                return await send(message)
            raise ClientDisconnect

        async with self._held:
            await super().__call__(scope, receive, send_in_time)


async def _receive(request: Request, file: IO[bytes]) -> None:
    blocks = request.stream()
    try:
        while True:
            with fail_after(STALL_SECONDS):
                block = await anext(blocks, None)
            if block is None:
                return
            file.write(block)
    except TimeoutError:
        raise RequestCode.TRUNCATED.error(f"The body stalled for {STALL_SECONDS} s.") from None
