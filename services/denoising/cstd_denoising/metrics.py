"""What the service tells its operator: the time of each stage, and a line for each series."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from prometheus_client import Histogram

from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry
from cstd_shared.logs import log

Item = TypeVar("Item")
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

    def each(self, stage: str, items: Iterable[Item]) -> Iterator[Item]:
        """Times the making of the items, and not what the caller does with them."""
        rest = iter(items)
        while True:
            with self(stage):
                item = next(rest, None)
            if item is None:
                return
            yield item

    def publish(self) -> None:
        for stage, seconds in self._seconds.items():
            STAGES.labels(stage).observe(seconds)

    def header(self) -> str:
        """The value of Server-Timing."""
        return ", ".join(f"{stage};dur={1000 * s:.1f}" for stage, s in self._seconds.items())


@contextmanager
def log_series(files: list[Member], model: str, options: Options) -> Iterator[list[Entry]]:
    """Around the work on one series, whose entries the caller adds to the list."""
    entries: list[Entry] = []
    yield entries
    log.info("Series: %s", dict(Counter(entry.status for entry in entries)))
