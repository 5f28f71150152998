"""Decodes compressed pixel data in a child process.

The native decoders abort, or believe a forged size, on damaged streams. That must cost one
file, not the service.
"""

import io
import multiprocessing
import os
import resource
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array

from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.formats.scan import Stored

SPARE_BYTES = 1 << 30
SECONDS_A_MEGAPIXEL, SPARE_SECONDS = 2, 30


class Codec:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def decode(self, content: bytes, dataset: Dataset, pixels: int) -> Stored:
        with self._lock:
            if self._child is None or not self._child[0].is_alive():
                context = multiprocessing.get_context("spawn")
                near, far = context.Pipe()
                self._child = context.Process(target=_serve, args=(far,), daemon=True), near
                self._child[0].start()
                far.close()
            process, connection = self._child
            with suppress(EOFError, OSError):
                connection.send((content, pixels))
                if connection.poll(SPARE_SECONDS + SECONDS_A_MEGAPIXEL * pixels / 1e6):
                    stored: Stored | None = connection.recv()
                    if stored is not None:
                        return stored
            process.kill()
            process.join()
        syntax = uid.UID(dataset.file_meta.TransferSyntaxUID)
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise DicomCode.UNDECODABLE.error(
            f"PixelData in {name} is damaged, or has no decoder here."
        )


def _serve(connection: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Decoders quote headers there.
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            content, pixels = connection.recv()
            if sys.platform == "linux":
                most = SPARE_BYTES + 2 * len(content) + 16 * pixels
                _, hard = resource.getrlimit(resource.RLIMIT_DATA)
                resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
            stored = None
            with suppress(Exception):
                stored = pixel_array(io.BytesIO(content))
            connection.send(stored)


CODEC = Codec()
