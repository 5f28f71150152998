"""Hangs up on callers that would otherwise keep a connection, and the process, for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

GRACE_SECONDS = 5.0
TICK = 0.1


class Connection(H11Protocol):
    """An app cannot do this: to close a connection waits until all has been read."""

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._stall_seconds = stall_seconds
        self._hanging_up: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # Writing then pauses while any byte is unsent.

    def connection_lost(self, exc: Exception | None) -> None:
        self.resume_writing()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._hanging_up = self.loop.call_later(self._stall_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._hanging_up:
            self._hanging_up.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        self._count_down(GRACE_SECONDS)

    def _count_down(self, left: float) -> None:
        """Only the time counts in which we wait for the caller, so work in flight is finished."""
        if left <= 0:
            self.transport.abort()
        elif self in self.connections:
            waiting = self.flow.write_paused or (self.cycle is not None and self.cycle.more_body)
            self.loop.call_later(TICK, self._count_down, left - TICK * waiting)
