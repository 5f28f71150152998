"""How long each stage of a request took."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Timing:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - began

    def header(self) -> str:
        """The value of Server-Timing."""
        return ", ".join(f"{stage};dur={1000 * s:.1f}" for stage, s in self._seconds.items())
