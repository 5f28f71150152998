"""A measured figure, and how one is timed."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple, TypeVar

import numpy as np

Given = TypeVar("Given")


class Figure(NamedTuple):
    what: str
    value: float
    unit: str = "ms"
    peer: str | None = None
    """The `what` of the figure that it is set against."""


def milliseconds(work: Callable[[Given], object], inputs: Iterable[Given]) -> list[float]:
    times = []
    for given in inputs:
        began = time.perf_counter()
        work(given)
        times.append(1000 * (time.perf_counter() - began))
    return times


def typical(work: Callable[[Given], object], inputs: Iterable[Given]) -> float:
    """The median in milliseconds, without the first call, which warms up."""
    return float(np.median(milliseconds(work, inputs)[1:]))


def in_own_process(measure: Callable[..., list[Figure]], *arguments: object) -> list[Figure]:
    """With an allocator and threads that nothing else has touched."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def spread(what: str, times: list[float], peer: str | None = None) -> list[Figure]:
    shares = {"median": 50, "99th percentile": 99}
    return [
        Figure(f"{what}, {n}", float(np.percentile(times, s)), peer=peer) for n, s in shares.items()
    ]
