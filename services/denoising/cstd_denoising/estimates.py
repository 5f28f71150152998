"""A slice's noise and scale, as the network's estimator sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from cstd_denoising.intensity import Pixels, scaled

POOLED_SLICES = 5
HIGHEST_FLOOR = 0.5  # Of the peak. Higher, and it is an even object that would be taken for air.
AIR_SPREAD = 0.5**0.5  # In the air of a many-coil image, as a share of the level.


@dataclass(frozen=True)
class Estimate:
    """In the slice's own intensity units."""

    level: Pixels
    """A coarse map."""
    floor: float
    correlation: tuple[float, float]
    black: float
    peak: float
    tissue: Pixels
    """How much each cell of the map counts towards `sigma`."""

    @property
    def sigma(self) -> float:
        return float(np.average(self.level, weights=self.tissue))

    def told(self, sigma: float) -> "Estimate":
        return replace(self, level=np.full_like(self.level, sigma))

    def scaled(self, image: Pixels) -> Pixels:
        """An image in this slice's units, with air at 0 and bright tissue at 1."""
        return scaled(image - np.float32(self.black), self.peak)


def pooled(alone: Sequence[Estimate]) -> list[Estimate]:
    """For adjacent slices of one acquisition, which share what each shows of its noise."""
    levels = ndimage.median_filter([e.level for e in alone], (POOLED_SLICES, 1, 1), mode="mirror")
    kinds = [(e.floor, *e.correlation) for e in alone if e.level.any()]
    floor, rows, columns = np.median(kinds or [(0, 0, 0)], 0)
    if floor * np.median(levels) > HIGHEST_FLOOR * max(e.peak for e in alone):
        floor, levels = 0.0, levels * AIR_SPREAD
    return [
        replace(estimate, level=level, floor=floor, correlation=(rows, columns))
        for estimate, level in zip(alone, levels, strict=True)
    ]
