"""What every format is read as: stored values, and the upright slices in them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.layout import FrameLayout
from cstd_denoising.imaging.intensity import Pixels

Stored = NDArray[Any]
MARK = "CSTD denoised"
LARGEST_VALUE = 1e30


class Derivation(NamedTuple):
    recipe: str
    """The model and the parameters: all that the result's UIDs depend on, beside the source."""
    description: str
    drew_on: tuple["Scan", ...] = ()
    """The patient's other images that went into the result."""
    model: str = ""
    strength: float = 1


@dataclass(frozen=True)
class Frame:
    """One slice of a scan. It is handled upright, as a radiologist would view it."""

    scan: "Scan"
    layout: FrameLayout

    @cached_property
    def geometry(self) -> NDArray[np.float64] | None:
        """The placement, for the upright slice."""
        if self.layout.placement is None:
            return None
        swapped, *signs = self.layout.turn
        steps = self.layout.placement[:0:-1] if swapped else self.layout.placement[1:]
        far = (np.array(signs) < 0) * (np.array(self.shape) - 1)
        return np.stack(
            [self.layout.placement[0] + far @ steps, *(steps * np.array(signs)[:, None])]
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view(self.scan.stored).shape

    def view(self, array: Stored) -> Stored:
        """This slice of an array that is laid out like the scan's, upright and writable."""
        swapped, down, right = self.layout.turn
        return (array[self.layout.index].T if swapped else array[self.layout.index])[
            ::down, ::right
        ]

    def pixels(self) -> Pixels:
        """Rescaled so that no signal is 0, which is what padding and NaN become too."""
        stored = self.view(self.scan.stored)
        pixels = np.ascontiguousarray(
            stored * np.float64(self.layout.slope) + self.layout.intercept, np.float32
        )
        if self.scan.padding is not None:
            pixels[self._padded(stored)] = 0
        if self.scan.has_nan:
            pixels[np.isnan(stored)] = 0
        return pixels

    def write(self, pixels: Pixels, array: Stored) -> None:
        """The reverse of `pixels`, into an array like the scan's."""
        source = self.view(self.scan.stored)
        stored = (pixels.astype(np.float64) - self.layout.intercept) / self.layout.slope
        if array.dtype.kind != "f":
            stored = stored.round().clip(*self.scan.value_range)
        if self.scan.padding is not None:
            # Padding stays, and tissue must not turn into it.
            low, high = self.scan.padding
            beside = np.where(source > high, high + 1, low - 1)
            stored = np.where(
                self._padded(source), source, np.where(self._padded(stored), beside, stored)
            )
        if self.scan.has_nan:
            stored = np.where(np.isnan(source), source, stored)
        self.view(array)[...] = stored

    def _padded(self, stored: Stored) -> NDArray[np.bool_]:
        low, high = self.scan.padding or (1, 0)
        return (stored >= low) & (stored <= high)


class Scan(ABC):
    """One file."""

    media_type: str
    layouts: list[FrameLayout]
    subject: str | None = None
    instance: str | None = None
    space: str | None = None
    """Scans can be laid over each other when they have the same."""
    description = ""
    annotated = False
    is_diffusion = False
    """Whether its header, a sidecar or its name says that it is diffusion-weighted."""
    padding: tuple[int, int] | None = None
    has_nan = False
    """Tools write NaN where they have masked an image."""
    unpacked_bytes = 0
    """What the file unpacked to, if it was gzipped or deflated."""

    def __init__(self, stored: Stored) -> None:
        check_type(stored.dtype)
        if stored.dtype.kind == "f":
            self.has_nan = bool(np.isnan(stored.min()))
            low, high = (float(end.reduce(stored, axis=None)) for end in (np.fmin, np.fmax))
            if not max(-low, high) < LARGEST_VALUE:
                detail = f"The image holds infinity, values beyond {LARGEST_VALUE:g}, or only NaN."
                raise FileCode.NOT_FINITE.error(detail)
        self.stored = stored

    @property
    def frames(self) -> list[Frame]:
        """Not kept: in a reference cycle, pixels would wait long for the garbage collector."""
        return [Frame(self, layout) for layout in self.layouts]

    @property
    def value_range(self) -> tuple[float, float]:
        limits = np.iinfo(self.stored.dtype)
        return max(limits.min, -(1 << 62)), min(limits.max, 1 << 62)

    def result_uid(self, derivation: Derivation) -> str | None:
        return None

    @abstractmethod
    def encode(self, stored: Stored, derivation: Derivation) -> bytes:
        """The same file with other values."""


def check_type(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "iuf":
        raise FileCode.NOT_MAGNITUDE.error("The values are complex, colour or not numbers.")
