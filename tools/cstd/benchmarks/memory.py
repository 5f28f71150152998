"""The resident memory of a service."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from cstd.pair import Service

MEBIBYTE = 1 << 20


@contextmanager
def watching(service: Service) -> Iterator[list[float]]:
    """Samples in MiB, from the start of the block to its end."""
    process, ended = psutil.Process(service.process.pid), threading.Event()
    samples = [process.memory_info().rss / MEBIBYTE]

    def watch() -> None:
        while not ended.wait(0.05):
            samples.append(process.memory_info().rss / MEBIBYTE)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        ended.set()
        watcher.join()
