"""What this machine computes with."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
KEPT_BYTES = 512 << 20
CORES = torch.get_num_threads()  # Read once, since `lanes` changes what a new thread is told.


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def lanes(count: int) -> ThreadPoolExecutor:
    """Threads that share out the cores. On a batch of its own a core never waits for another."""

    def start() -> None:
        torch.get_num_threads()  # A thread's first call would undo the setting.
        torch.set_num_threads(max(CORES // count, 1))

    return ThreadPoolExecutor(count, initializer=start)


def keep_freed_memory() -> None:
    """glibc gives each freed tensor back, and to fault it in again costs more than a layer does."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_ARENA_MAX, 1)  # The arenas of other threads ignore the thresholds.
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_MMAP_THRESHOLD, KEPT_BYTES // 4)
