"""How long each stage of a request took."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Histogram

STAGES = Histogram(
    "cstd_stage_seconds",
    "Time that a request spent in a stage.",
    ["stage"],
    buckets=[0.001 * 2**n for n in range(20)],
)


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

    def publish(self) -> None:
        for stage, seconds in self._seconds.items():
            STAGES.labels(stage).observe(seconds)

    def header(self) -> str:
        """The value of Server-Timing."""
        return ", ".join(f"{stage};dur={1000 * s:.1f}" for stage, s in self._seconds.items())
