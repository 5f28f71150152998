"""Runs batches on the device, several at a time where that is faster, and within its memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

import torch

from cstd_denoising.runtime import cores, give_back_surplus, worker_threads
from cstd_shared.codes import RequestCode

Item = TypeVar("Item")
Result = TypeVar("Result")
BATCH_PIXELS = {"cpu": 2 * 256 * 256, "cuda": 64 * 256 * 256}  # A CPU's batch fits its cache.
MOST_WORKERS = 8  # More would queue for Python's lock.
SIDE_BY_SIDE_PIXELS = (
    640 * 640
)  # A larger slice keeps all cores busy, and several would crowd memory.


class Workers:
    """Where a batch runs depends on its request alone, so that results repeat under any load."""

    def __init__(self, device: torch.device) -> None:
        self._batch_pixels = BATCH_PIXELS[device.type]
        self._count = min(cores(), MOST_WORKERS) if device.type == "cpu" else 1
        self.whole = worker_threads(1)
        self._shared = worker_threads(self._count) if self._count > 1 else self.whole

    def map(
        self,
        work: Callable[[Sequence[Item]], list[Result]],
        items: Iterable[Item],
        pixels: Callable[[Item], int],
    ) -> Iterator[tuple[Item, Result]]:
        """For items of one size. It works ahead while the caller gathers more and takes results."""
        rest = iter(items)
        if (first := next(rest, None)) is None:
            return
        size, rest = max(self._batch_pixels // pixels(first), 1), chain([first], rest)
        batches = iter(lambda: list(islice(rest, size)), [])
        opening = list(islice(batches, 2))
        side_by_side = len(opening) > 1 and pixels(first) <= SIDE_BY_SIDE_PIXELS
        threads, ahead = (self._shared, self._count + 1) if side_by_side else (self.whole, 1)
        starting = ((b, threads.submit(_within_memory, work, b)) for b in chain(opening, batches))
        started = deque(islice(starting, ahead))
        while started:
            started.extend(islice(starting, 1))
            batch, results = started.popleft()
            yield from zip(batch, results.result(), strict=True)


def _within_memory(
    work: Callable[[Sequence[Item]], list[Result]], batch: Sequence[Item]
) -> list[Result]:
    try:
        with torch.inference_mode():
            results = work(batch)
        give_back_surplus()
        return results
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise RequestCode.OUT_OF_MEMORY.error("The GPU has no room for one slice.") from None
    # Only here, outside the handler, are the failed attempt's tensors free.
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [result for half in halves for result in _within_memory(work, half)]
