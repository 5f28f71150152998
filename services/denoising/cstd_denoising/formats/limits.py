"""Limits on input, checked from headers before pixels are decoded."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, PositiveInt

from cstd_denoising.formats.codes import FileCode
from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError, Unavailable

LEAST_SIDE = 16
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class Limits(BaseModel):
    max_bytes: PositiveInt = 2 << 30
    """Of a request, and again after it is unpacked."""
    max_frame_pixels: PositiveInt = 2048 * 2048
    max_side: PositiveInt = 4096
    """Of a slice. A long, narrow one takes far more memory than its pixels suggest."""
    max_frames: PositiveInt = 50_000
    """Of a series, and files of an archive."""
    max_pixels: PositiveInt = 1 << 30
    """Of a series."""

    def check_bytes(self, size: int) -> None:
        if size > self.max_bytes:
            raise RequestCode.TOO_MANY_BYTES.error(f"The content is over {self.max_bytes:,} bytes.")

    def check_image(self, frames: int, rows: int, columns: int) -> None:
        if frames < 1 or min(rows, columns) < LEAST_SIDE:
            detail = (
                f"{frames} slices of {rows}×{columns}: a side needs {LEAST_SIDE} pixels or more."
            )
            raise FileCode.TOO_SMALL.error(detail)
        if rows * columns > self.max_frame_pixels:
            detail = f"A slice of {rows}×{columns} is over {self.max_frame_pixels:,} pixels."
            raise FileCode.TOO_MANY_PIXELS.error(detail)
        if max(rows, columns) > self.max_side:
            detail = f"A slice of {rows}×{columns} has a side of over {self.max_side:,} pixels."
            raise FileCode.TOO_MANY_PIXELS.error(detail)
        self.check_series(frames, frames * rows * columns)

    def check_series(self, frames: int, pixels: int) -> None:
        if frames > self.max_frames:
            raise FileCode.TOO_MANY_FRAMES.error(
                f"There are over {self.max_frames:,} slices or files."
            )
        if pixels > self.max_pixels:
            raise FileCode.TOO_MANY_PIXELS.error(f"The series is over {self.max_pixels:,} pixels.")


class Tally:
    """What the files of one request unpack to. A file that is read twice counts once."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._total = 0

    def count(self, name: str, size: int, limits: Limits) -> None:
        if (more := size - self._sizes.get(name, 0)) > 0:
            self._sizes[name] = size
            self._total += more
        limits.check_bytes(self._total)


def ends_request(error: CstdError) -> bool:
    """Whether the fault is ours or the whole request's, and so no reason to refuse one file."""
    return isinstance(error, Unavailable) or error.code == str(RequestCode.TOO_MANY_BYTES)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """The edge of a parser. On broken files they raise errors of any type, quoting headers."""
    try:
        yield
    except CstdError:
        raise
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        if isinstance(error, MemoryError) or number == errno.ENOMEM:
            raise RequestCode.OUT_OF_MEMORY.error() from None
        if number in DISK_FULL:
            raise RequestCode.NO_SPACE.error() from None
        detail = f"The {kind} is truncated or damaged."
        raise FileCode.UNREADABLE.error(detail) from None
