"""All tuning of the process: memory, threads and the garbage collector."""

import ctypes
import gc
import mmap
import platform
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
KEPT_BYTES = 512 << 20
MAPPED_FROM = (128 << 20, 32 << 20)  # glibc 2.34 and older refuse all above the second.
_setting_threads = threading.Lock()
_heap = SimpleNamespace(least=0)  # The process's resident bytes at their lowest since a trim.


@cache
def cores() -> int:
    """As torch counts them, before any thread is given fewer."""
    import torch

    return torch.get_num_threads()


def keep_freed_memory() -> None:
    """glibc gives each freed tensor back, and to fault it in again costs more than a layer does."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Any setting stops the threshold from adapting, so without this one the others do harm.
        if any(mallopt(M_MMAP_THRESHOLD, size) for size in MAPPED_FROM):
            mallopt(M_ARENA_MAX, 1)  # The arenas of other threads ignore the thresholds.
            mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
            _heap.least = _resident()


def give_back_surplus() -> None:
    """Bounds what `keep_freed_memory` keeps.

    glibc frees only the heap's top by itself. Each new size of image leaves small blocks of
    oneDNN's amid the freed tensors, so that the heap would grow from slice to slice.
    """
    if _heap.least:
        _heap.least = min(_heap.least, now := _resident())
        if now > _heap.least + KEPT_BYTES:
            ctypes.CDLL(None).malloc_trim(0)
            _heap.least = _resident()


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@contextmanager
def starting_service() -> Iterator[None]:
    """Around the loading of a process that does nothing but denoise."""
    with loading():
        keep_freed_memory()
        import torch

        torch.backends.cudnn.deterministic = True
        # With a team of its own for each request's thread, OpenMP would count more threads than
        # cores, and put the workers' to sleep between any two layers.
        cores()
        torch.set_num_threads(1)
        yield


@contextmanager
def loading() -> Iterator[None]:
    """Around imports. This module's own wait until they are needed, so that they fall inside."""
    gc.disable()  # Each collection would go over all that has been loaded so far.
    yield
    gc.freeze()  # What is loaded stays, and to go over it would stall a request now and then.
    gc.enable()


def worker_threads(count: int) -> ThreadPoolExecutor:
    """Threads that share out the cores. On a batch of its own a core never waits for another."""
    import torch

    each = max(cores() // count, 1)

    def start() -> None:
        with _setting_threads:
            default = torch.get_num_threads()
            torch.set_num_threads(each)
            # That also changed what later threads start with, which only another thread can undo.
            undo = threading.Thread(target=torch.set_num_threads, args=[default])
            undo.start()
            undo.join()

    return ThreadPoolExecutor(count, initializer=start)
