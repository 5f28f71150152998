"""What the service tells its operator: the time of each stage, and a line for each series."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import TypeVar

from prometheus_client import Histogram

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.series import identify
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry
from cstd_shared.calls import Abandoned, request_id, stop_if_abandoned
from cstd_shared.errors import CstdError
from cstd_shared.faults import shortage
from cstd_shared.logs import described, digest, log, log_event

Item = TypeVar("Item")
STAGES = Histogram(
    "cstd_stage_seconds",
    "Time that a request spent in a stage.",
    ["stage"],
    buckets=[0.001 * 2**n for n in range(20)],
)


class Timing:
    """All work passes through here step by step, so this is also where abandoned work stops."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        stop_if_abandoned()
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
def log_series(
    files: list[Member], model: str, options: Options, limits: Limits
) -> Iterator[list[Entry]]:
    """Around the work on one series, whose entries the caller adds to the list."""
    entries: list[Entry] = []
    # Taken now: a generator that nobody finishes is closed later, in any thread.
    began, request, uid, failure = time.perf_counter(), request_id(), "", None
    try:
        if log.isEnabledFor(logging.INFO):
            uid = identify(files[0], limits).series
        yield entries
    except BaseException as error:
        failure = _failure(error)
        raise
    finally:
        sigmas = [entry.sigma for entry in entries if entry.sigma is not None]
        log_event(
            "series",
            request=request,
            series=digest(uid) if uid else None,
            files=len(files),
            outcomes=Counter(entry.status for entry in entries),
            reasons=Counter(entry.code for entry in entries if entry.code) or None,
            model=model,
            options=_nameless(options),
            sigma=float(f"{median(sigmas):.5g}") if sigmas else None,
            retrieval=next((entry.retrieval for entry in entries if entry.retrieval), None),
            prior=next((entry.prior for entry in entries if entry.prior), None),
            seconds=round(time.perf_counter() - began, 3),
            failure=failure,
        )


def _nameless(options: Options) -> dict[str, object]:
    names = {"guide": options.guide_series, "prior": options.prior_series}
    hidden = {option: "named" for option, name in names.items() if name}
    return options.model_dump(exclude={"subject"}, exclude_none=True) | hidden


def _failure(error: BaseException) -> dict[str, str]:
    if known := error if isinstance(error, CstdError) else shortage(error):
        return described(known)
    if isinstance(error, Abandoned):
        return {"code": "caller_left"}
    return {"code": "interrupted" if isinstance(error, GeneratorExit) else "internal_error"}
