"""What the magnitude operation does to the mean and the variance of a signal.

`floor` is the RMS of air over `level`, the standard deviation in one real channel. The formulas
approximate the noncentral chi distribution for any number of coils.
"""

import numpy as np

from cstd_denoising.imaging.intensity import Pixels

DOUBT = 0.3  # Of the level squared: the error of a denoised signal's square near the floor.


def variance_share(mean: Pixels, level: Pixels, floor: float) -> Pixels:
    """The variance of a magnitude with this mean, over the level squared. It is least in air."""
    if floor < 1:
        return np.ones_like(mean)
    loss = floor**2 / 2 + 0.14
    square = np.square((mean / level).clip(np.sqrt(floor**2 - 1 + loss / floor**2), 1e4))
    total = square + 1
    return np.asarray(1 - 2 * loss / (total + np.sqrt((total**2 - 4 * loss).clip(min=0))), "f4")


def without_floor(mean: Pixels, level: Pixels, floor: float) -> Pixels:
    """The signal under a mean magnitude. It stays above 0, since fits take its logarithm."""
    if floor < 1:
        return mean
    square = np.square((mean / level).clip(0, 1e4))
    power = square + variance_share(mean, level, floor) - np.float32(floor**2)
    power = (power + np.hypot(power, np.float32(DOUBT))) / 2
    return np.asarray(mean - level * (np.sqrt(square) - np.sqrt(power)).clip(min=0))
