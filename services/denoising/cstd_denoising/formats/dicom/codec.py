"""Decodes compressed pixel data in a child process.

The native decoders abort, loop or believe a forged size on damaged streams. That must cost one
file, not the service. But a child that cannot start, is killed or finds no memory says nothing
about the file, and the caller is told to try again.
"""

import io
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import uid
from pydicom.pixels.utils import pixel_array

from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.scan import Stored
from cstd_shared.codes import RequestCode

SPARE_BYTES, BYTES_A_PIXEL = 1 << 30, 16
SPARE_SECONDS, SECONDS_A_MEGAPIXEL = 30, 2
SECONDS_TO_EXIT = 10
PATIENCE = 4  # How much longer than its processor time a child may take on a busy host.
FROM_OUTSIDE = {
    -number
    for number in signal.Signals
    if number.name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")
}


class Job(NamedTuple):
    content: bytes
    need: int
    """The bytes that a sound stream of its size takes."""
    spare: int
    seconds: float
    """Of processor time."""


class Codec:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[BaseProcess, Connection] | None = None

    def decode(self, content: bytes, syntax: uid.UID, pixels: int) -> Stored:
        need = 2 * len(content) + BYTES_A_PIXEL * pixels
        job = Job(content, need, SPARE_BYTES, SPARE_SECONDS + SECONDS_A_MEGAPIXEL * pixels / 1e6)
        stored = None
        with self._lock:
            try:
                stored = self._run(job)
            except (EOFError, OSError):
                raise DicomCode.DECODER_FAILED.error() from None
            finally:
                if stored is None:  # Its memory may be corrupt, or half an answer in the pipe.
                    self._stop()
        if stored is None:
            name = syntax.name if syntax.keyword else "a private transfer syntax"
            raise DicomCode.UNDECODABLE.error(
                f"PixelData in {name} is damaged, or has no decoder here."
            )
        return stored

    def _run(self, job: Job) -> Stored | None:
        """None if the stream is at fault."""
        process, connection = self._started()

        def answer() -> object:
            if not connection.poll(PATIENCE * job.seconds):
                raise TimeoutError
            return connection.recv()

        connection.send(job)
        if not answer():
            raise RequestCode.OUT_OF_MEMORY.error()
        try:
            stored = answer()
        except (EOFError, OSError):
            process.join(SECONDS_TO_EXIT)
            if process.exitcode is None or process.exitcode in FROM_OUTSIDE:
                raise
            return None
        return stored if isinstance(stored, np.ndarray) else None

    def _started(self) -> tuple[BaseProcess, Connection]:
        if self._child is None or not self._child[0].is_alive():
            self._stop()
            context = multiprocessing.get_context("spawn")
            near, far = context.Pipe()
            process = context.Process(target=_serve, args=(far,), name="decoder", daemon=True)
            with far:
                process.start()
            self._child = process, near
        return self._child

    def _stop(self) -> None:
        if self._child is not None:
            (process, connection), self._child = self._child, None
            process.kill()
            process.join()
            connection.close()


def _serve(connection: Connection) -> None:
    """Answers a job twice: whether there is room for it, and then with its pixels or None."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Decoders quote headers there.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with suppress(EOFError):
        while True:
            job, stored = connection.recv(), None
            with _confined(job):
                connection.send(_has_room(job))
                with suppress(Exception):
                    stored = pixel_array(io.BytesIO(job.content))
            connection.send(stored)


def _has_room(job: Job) -> bool:
    """If so, a decoder that runs out of memory has believed a forged size."""
    try:
        np.empty(job.need, np.uint8)
    except MemoryError:
        return False
    return True


@contextmanager
def _confined(job: Job) -> Iterator[None]:
    """On top of what the process has used, since its imports reserve memory for each CPU."""
    if sys.platform != "linux":
        yield
        return
    import resource  # Windows has none.

    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limits = {
        resource.RLIMIT_DATA: held + job.need + job.spare,
        resource.RLIMIT_CPU: math.ceil(time.process_time() + job.seconds),
        resource.RLIMIT_CORE: 0,  # A dump would hold the patient's file.
    }
    before = {kind: resource.getrlimit(kind) for kind in limits}
    for kind, (soft, hard) in before.items():
        if soft == resource.RLIM_INFINITY or limits[kind] < soft:
            resource.setrlimit(kind, (limits[kind], hard))
    yield
    for kind, both in before.items():
        resource.setrlimit(kind, both)


CODEC = Codec()
