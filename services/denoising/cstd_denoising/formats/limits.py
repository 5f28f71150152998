"""Limits on input, checked from headers before pixels are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, PositiveInt

from cstd_denoising.formats.codes import FileCode
from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError

LEAST_SIDE = 16


class Limits(BaseModel):
    max_bytes: PositiveInt = 2 << 30
    """Of a request, and again after it is unpacked."""
    max_frame_pixels: PositiveInt = 2048 * 2048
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
        self.check_series(frames, frames * rows * columns)

    def check_series(self, frames: int, pixels: int) -> None:
        if frames > self.max_frames:
            raise FileCode.TOO_MANY_FRAMES.error(
                f"There are over {self.max_frames:,} slices or files."
            )
        if pixels > self.max_pixels:
            raise FileCode.TOO_MANY_PIXELS.error(f"The series is over {self.max_pixels:,} pixels.")


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """The edge of a parser. On broken files they raise errors of any type, quoting headers."""
    try:
        yield
    except CstdError:
        raise
    except Exception as error:
        detail = f"The {kind} is truncated or damaged ({type(error).__name__})."
        raise FileCode.UNREADABLE.error(detail) from None
