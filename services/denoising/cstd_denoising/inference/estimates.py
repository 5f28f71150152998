"""A slice's noise and scale, as the network's estimator sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.imaging.intensity import Pixels, Scale
from cstd_denoising.network.noise import CELL, RICIAN_FLOOR, NoiseEstimator

POOLED_SLICES = 5
USUAL_ERROR = 0.08  # Of the log of one slice's level.
HIGHEST_FLOOR = 0.5  # Of the peak. Higher, and it is an even object that would be taken for air.
AIR_SPREAD = 0.5**0.5  # In the air of a many-coil image, as a share of the level.
AIR_TOLERANCE = 1.25
RICIAN_AIR = AIR_TOLERANCE * RICIAN_FLOOR  # Over the level: the most that one coil's air shows.


@dataclass(frozen=True)
class Estimate:
    """In the slice's own intensity units."""

    level: Pixels
    """A coarse map of `Noise.level`, which is 0 for a flat slice."""
    floor: float
    correlation: tuple[float, float]
    scale: Scale
    tissue: Pixels
    """How much each cell of the map counts towards `sigma`."""

    @property
    def sigma(self) -> float:
        return float(np.average(self.level, weights=self.tissue))

    def told(self, sigma: float) -> "Estimate":
        """A higher level is no evidence of a higher floor, so that stays where it was seen."""
        floor = self.floor * min(self.sigma / sigma, 1) if sigma else 0
        return replace(self, level=np.full_like(self.level, sigma), floor=floor)


def estimated(estimator: NoiseEstimator, noisy: Tensor, scales: Sequence[Scale]) -> list[Estimate]:
    """For each of the (B, 1, H, W) slices on its own, to which these scales were applied."""
    noise = estimator(noisy)
    level = noise.level.clamp(max=1) * (noisy.amin((2, 3), True) < noisy.amax((2, 3), True))
    brightness = F.adaptive_avg_pool2d(noisy.abs(), level.shape[2:])
    tissue = (brightness >= brightness.mean((2, 3), keepdim=True) - 1e-3).float()
    floors = noise.floor.flatten().clamp(0, 9)
    darkest, one_coil = _darkest(noisy) / level.mean((1, 2, 3)), floors.clamp(max=RICIAN_FLOOR)
    # Only air that lies at a higher floor is evidence of more coils.
    floors = floors.where(darkest < AIR_TOLERANCE * floors, one_coil)
    # Where zero is only a guess, nothing but Rician air down there is evidence of any floor.
    shifted = floors.new_tensor([scale.black for scale in scales]) != 0
    floors = torch.where(shifted, (darkest < RICIAN_AIR) * one_coil, floors)
    correlations = noise.correlation.flatten(1).clamp(0, 0.9).tolist()
    levels, tissues = level[:, 0].cpu().numpy(), tissue[:, 0].cpu().numpy()
    return [
        Estimate(
            levels[n] * np.float32(scale.peak), floor, tuple(correlations[n]), scale, tissues[n]
        )
        for n, (scale, floor) in enumerate(zip(scales, floors.tolist(), strict=True))
    ]


def pooled(alone: Sequence[Estimate]) -> list[Estimate]:
    """For adjacent slices of one acquisition, which share what each shows of its noise.

    A slice whose level is far from its neighbours' keeps it: some exports scale slices one by one.
    """
    shown = {n: estimate for n, estimate in enumerate(alone) if estimate.level.all()}
    if not shown:
        return list(alone)
    sigmas = np.array([estimate.sigma for estimate in shown.values()], np.float32)
    shapes = np.stack([estimate.level for estimate in shown.values()]) / sigmas[:, None, None]
    if len(shown) > 1:  # SciPy's filters load on first use, in longer than one slice takes.
        shapes = scipy.ndimage.median_filter(shapes, (POOLED_SLICES, 1, 1), mode="mirror")
        apart = np.log(sigmas / scipy.ndimage.median_filter(sigmas, POOLED_SLICES, mode="mirror"))
        sigmas *= np.exp(-apart / (1 + (apart / USUAL_ERROR) ** 4))
    floor, rows, columns = np.median([(e.floor, *e.correlation) for e in shown.values()], 0)
    if floor > RICIAN_AIR and floor * np.median(sigmas) > HIGHEST_FLOOR * max(
        estimate.scale.peak for estimate in shown.values()
    ):
        floor, sigmas = RICIAN_FLOOR, sigmas * AIR_SPREAD
    for (n, estimate), shape, sigma in zip(shown.items(), shapes, sigmas, strict=True):
        shown[n] = replace(estimate, level=shape * sigma, floor=floor, correlation=(rows, columns))
    return [shown.get(n, estimate) for n, estimate in enumerate(alone)]


def _darkest(noisy: Tensor) -> Tensor:
    """(B,): the RMS of each slice's darkest cell that is not cut out."""
    power = F.avg_pool2d(noisy.square(), CELL)
    is_cut = F.avg_pool2d((noisy == 0).float(), CELL) > 0.1
    return power.masked_fill(is_cut, torch.inf).amin((1, 2, 3)).sqrt()
