"""Whose turn it is to hold images in memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from anyio import Semaphore, to_thread


class Turns:
    """First come, first served; but there is a spare turn, so one slice waits for no series."""

    def __init__(self, count: int) -> None:
        self._regular, self._spare, self.taken = Semaphore(count), Semaphore(1), 0

    @asynccontextmanager
    async def one(self, is_small: Callable[[], bool]) -> AsyncIterator[None]:
        """`is_small` may read a file, and is asked only when every regular turn is taken."""
        spare = not self._regular.value and await to_thread.run_sync(is_small)
        async with self._spare if spare else self._regular:
            self.taken += 1
            try:
                yield
            finally:
                self.taken -= 1
