"""Compares each result with its source, and holds back where more was removed than noise."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.imaging.masks import TISSUE
from cstd_denoising.network.noise import Noise

REGION = 16  # Pixels a side that are judged together.
STANDARD_ERRORS = 4  # By which a region may stray before chance no longer explains it.
LEVEL_TOLERANCE = 1.15  # For the error of the estimate.
MEAN_TOLERANCE = 0.1  # In units of the level.


class Check(NamedTuple):
    """Sums over the tissue, so that the checks of several slices add up."""

    pixels: float = 0
    source: float = 0
    change: float = 0
    squares: float = 0
    """Of the change over the noise level."""
    held_back: float = 0
    """The number of pixels."""

    @classmethod
    def total(cls, checks: Iterable["Check"]) -> "Check":
        return cls(*map(sum, zip(*checks, strict=True)))

    def at_strength(self, strength: float) -> "Check":
        return self._replace(change=strength * self.change, squares=strength**2 * self.squares)

    @property
    def shift(self) -> float:
        """Of the tissue's mean, in percent."""
        return 100 * self.change / self.source if self.source else 0.0

    @property
    def residual(self) -> float:
        """The RMS of what was removed, over the noise level. Noise alone keeps it under 1."""
        return float((self.squares / self.pixels) ** 0.5) if self.pixels else 0.0

    @property
    def held_back_share(self) -> float:
        return self.held_back / self.pixels if self.pixels else 0.0


def checked(noisy: Tensor, denoised: Tensor, noise: Noise) -> tuple[Tensor, list[Check]]:
    """(B, 1, H, W) with bright tissue at 1: the result to keep, and each slice's check.

    With the floor put back, what was removed should have a mean of 0 and the noise's spread.
    """
    level = noise.level + 1e-6
    removed = (noisy - noise.mean_magnitude(denoised)) / level * (noisy != 0)
    moments = F.avg_pool2d(torch.cat([removed, removed.square()], 1), REGION, ceil_mode=True)
    mean, power = moments.split(1, 1)
    error = noise.widening * STANDARD_ERRORS / REGION
    surplus = mean - mean.clamp(-MEAN_TOLERANCE - error, MEAN_TOLERANCE + error)
    spread = (power - mean.square()).clamp(min=1e-6).sqrt()
    share = (1 - LEVEL_TOLERANCE * (1 + error / 2**0.5) / spread).clamp(min=0)
    held = torch.zeros_like(noisy)
    if surplus.any() or share.any():
        maps = F.interpolate(torch.cat([surplus, share], 1), noisy.shape[2:], mode="bilinear")
        denoised = denoised + level * (maps[:, :1] + maps[:, 1:] * removed)
        held = F.interpolate(((surplus != 0) | (share > 0)).float(), noisy.shape[2:])
    tissue, change = (denoised > TISSUE).float(), denoised - noisy
    terms = torch.cat([tissue, noisy, change, (change / level).square(), held], 1).flatten(2)
    sums = terms @ tissue.flatten(2).mT
    return denoised, [Check(*row) for row in sums[..., 0].tolist()]
