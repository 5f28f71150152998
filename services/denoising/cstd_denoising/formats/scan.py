"""What every format is read as: stored values, and the upright slices in them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.cut import Cut
from cstd_denoising.intensity import Pixels
from cstd_shared.errors import InvalidInput, PassedOver

Stored = NDArray[Any]
MARK = "CSTD denoised"
OWN_OUTPUT = ("own_output", "This image is already the output of cstd.")
LARGEST_VALUE = 1e30


class Derivation(NamedTuple):
    recipe: str
    """The model and the parameters: all that the result's UIDs depend on, beside the source."""
    description: str
    drew_on: tuple["Scan", ...] = ()
    """The patient's other images that went into the result."""


@dataclass(frozen=True)
class Frame:
    """One slice of a scan. It is handled upright, as a radiologist would view it."""

    scan: "Scan"
    cut: Cut

    @cached_property
    def geometry(self) -> NDArray[np.float64] | None:
        """The placement, for the upright slice."""
        if self.cut.placement is None:
            return None
        swapped, *signs = self.cut.turn
        steps = self.cut.placement[:0:-1] if swapped else self.cut.placement[1:]
        far = (np.array(signs) < 0) * (np.array(self.shape) - 1)
        return np.stack([self.cut.placement[0] + far @ steps, *(steps * np.array(signs)[:, None])])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view(self.scan.stored).shape

    def view(self, array: Stored) -> Stored:
        """This slice of an array that is laid out like the scan's, upright and writable."""
        swapped, down, right = self.cut.turn
        return (array[self.cut.index].T if swapped else array[self.cut.index])[::down, ::right]

    def pixels(self) -> Pixels:
        """Rescaled so that no signal is 0, which is what padding becomes too."""
        stored = self.view(self.scan.stored)
        pixels = np.ascontiguousarray(
            stored * np.float64(self.cut.slope) + self.cut.intercept, np.float32
        )
        if self.scan.padding is not None:
            pixels[self._padded(stored)] = 0
        return pixels

    def write(self, pixels: Pixels, array: Stored) -> None:
        """The reverse of `pixels`, into an array like the scan's."""
        source = self.view(self.scan.stored)
        stored = (pixels.astype(np.float64) - self.cut.intercept) / self.cut.slope
        if array.dtype.kind != "f":
            stored = stored.round().clip(*self.scan.value_range)
        if self.scan.padding is not None:
            # Padding stays, and tissue must not turn into it.
            low, high = self.scan.padding
            beside = np.where(source > high, high + 1, low - 1)
            stored = np.where(
                self._padded(source), source, np.where(self._padded(stored), beside, stored)
            )
        self.view(array)[...] = stored

    def _padded(self, stored: Stored) -> NDArray[np.bool_]:
        low, high = self.scan.padding or (1, 0)
        return (stored >= low) & (stored <= high)


class Scan(ABC):
    """One file."""

    media_type: str
    cuts: list[Cut]
    subject: str | None = None
    instance: str | None = None
    space: str | None = None
    """Scans can be laid over each other when they have the same."""
    description = ""
    annotated = False
    padding: tuple[int, int] | None = None

    def __init__(self, stored: Stored) -> None:
        check_type(stored.dtype)
        if stored.dtype.kind == "f":
            extreme = max(-float(stored.min()), float(stored.max()))
            if not extreme < LARGEST_VALUE:
                detail = f"The image holds NaN, infinity or values beyond {LARGEST_VALUE:g}."
                raise InvalidInput("not_finite", detail)
        self.stored = stored

    @property
    def frames(self) -> list[Frame]:
        """Not kept: in a reference cycle, pixels would wait long for the garbage collector."""
        return [Frame(self, cut) for cut in self.cuts]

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
        raise PassedOver("not_magnitude", "The values are complex, colour or not numbers.")
