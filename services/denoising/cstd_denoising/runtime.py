"""All tuning of the process: memory, threads and the garbage collector."""

import ctypes
import gc
import platform
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
KEPT_BYTES = 512 << 20
MAPPED_FROM = (128 << 20, 32 << 20)  # glibc 2.34 and older refuse all above the second.
CORES = torch.get_num_threads()
_setting_threads = threading.Lock()


def keep_freed_memory() -> None:
    """glibc gives each freed tensor back, and to fault it in again costs more than a layer does."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Any setting stops the threshold from adapting, so without this one the others do harm.
        if any(mallopt(M_MMAP_THRESHOLD, size) for size in MAPPED_FROM):
            mallopt(M_ARENA_MAX, 1)  # The arenas of other threads ignore the thresholds.
            mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


@contextmanager
def starting_service() -> Iterator[None]:
    """Around the loading of a process that does nothing but serve."""
    keep_freed_memory()
    torch.backends.cudnn.deterministic = True
    # With a team of its own for each request's thread, OpenMP would count more threads than
    # cores, and put the workers' to sleep between any two layers.
    torch.set_num_threads(1)
    gc.disable()  # Each collection would go over all that torch has loaded so far.
    yield
    gc.freeze()  # What is loaded stays, and to go over it would stall a request now and then.
    gc.enable()


def worker_threads(count: int) -> ThreadPoolExecutor:
    """Threads that share out the cores. On a batch of its own a core never waits for another."""

    def start() -> None:
        with _setting_threads:
            default = torch.get_num_threads()
            torch.set_num_threads(max(CORES // count, 1))
            # That also changed what later threads start with, which only another thread can undo.
            undo = threading.Thread(target=torch.set_num_threads, args=[default])
            undo.start()
            undo.join()

    return ThreadPoolExecutor(count, initializer=start)
