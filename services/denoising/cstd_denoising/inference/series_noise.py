"""The noise of a 4-D series, which its volumes show where they differ by nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch
from torch.nn import functional as F

from cstd_denoising.imaging.components import trailing, unpredicted
from cstd_denoising.imaging.floor import variance_share
from cstd_denoising.imaging.intensity import Pixels, Scale
from cstd_denoising.imaging.masks import Mask
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.network.denoiser import MULTIPLE
from cstd_denoising.network.noise import RICIAN_FLOOR

CELL = 4  # Pixels a side.
WIDTH = 1.2  # Cells, over which the map is smoothed.
# How far a series of so many volumes may read above one volume's estimate. A tensor has seven
# components, so with few volumes even the last ones hold signal.
FEW, MANY = (8, 1.0), (12, 8.0)
# Estimates of the floor. No magnitude has less than one coil's, and two coils have 2.
ONE_COIL = (0.7, 1.7)
ROUNDS = 8  # The level and the share of it that magnitudes show settle slowly near the floor.
UNLIKE = 2.2  # A volume that is `unpredicted` by more than this differs in more than its noise.
OTHER_AVERAGES = 1.3  # Two averages have √2 less noise than one, which no estimate errs by.


@dataclass(frozen=True)
class SeriesNoise:
    """At one slice position."""

    channel: Estimate
    """As `Engine.estimate` means it."""
    magnitude: Estimate
    """Of the values as they are, taken for Gaussian. It is lower where there is little signal."""


def gains(images: Pixels, sigma_alone: Callable[[Pixels], float]) -> Pixels:
    """Each volume's noise over the usual one's. It is 1 unless they were averaged differently.

    Both the series and the estimate of the volume alone must show it. Of a volume that is unlike
    the others the series shows nothing, and what reads as more noise in it may be its anatomy.
    """
    shown, found = unpredicted(images, np.asarray(images.any(0))), np.ones(len(images), np.float32)
    apart = np.abs(np.log(shown))
    usual = np.median([sigma_alone(images[n]) for n in apart.argsort()[:3]])
    for n in np.flatnonzero(apart > np.log(OTHER_AVERAGES)):
        if usual and (read := sigma_alone(images[n]) / usual):
            found[n] = np.median([read, shown[n], 1]) if shown[n] < UNLIKE else min(read, 1)
    return np.where(np.abs(np.log(found)) > np.log(OTHER_AVERAGES), found, np.float32(1))


def measured(images: Pixels, inside: Mask, alone: Estimate, sigma: float | None) -> SeriesNoise:
    """From (volumes, H, W), and the estimate of one of them alone. `sigma` overrides the level."""
    last, weights = trailing(images, inside), _cells(inside.astype(np.float32))
    width = WIDTH * max(4 / last.components, 1) ** 0.5

    def smooth(values: Pixels, width: float) -> Pixels:
        """Far from all pixels that count, it is their mean."""
        cells = np.stack([_cells(values * inside), weights])
        total, weight = scipy.ndimage.gaussian_filter(cells, (0, width, width))
        return np.asarray((total + 1e-4 * cells[0].mean()) / (weight + 1e-4 * weights.mean()))

    floor = RICIAN_FLOOR if ONE_COIL[0] < alone.floor < ONE_COIL[1] else alone.floor
    trust = float(np.interp(len(images), (FEW[0], MANY[0]), (FEW[1], MANY[1])))
    most = trust * _resized(alone.level, weights.shape) if alone.level.all() else np.inf
    least = np.float32(1e-6 * np.abs(images).max())
    power, share = (last.power / least**2), np.ones_like(last.power)
    for _ in range(ROUNDS):
        level = np.minimum(least * np.sqrt(smooth(power / share, width)), most).clip(min=least)
        share = variance_share(last.brightness, at_pixels(level, inside.shape), floor)
    rows, columns = np.minimum(last.correlation, np.add(alone.correlation, trust - 1)).tolist()
    tissue = _resized(alone.tissue, weights.shape) * weights + np.float32(1e-6)
    channel = Estimate(level, floor, (rows, columns), alone.scale, tissue)
    channel = channel if sigma is None else channel.told(sigma)
    lowered = channel.level * np.sqrt(smooth(share, 0.5))
    return SeriesNoise(channel, replace(channel, level=lowered, floor=0))


def spreads(images: Pixels, inside: Mask, channel: Estimate) -> Pixels:
    """(volumes, 1, 1): the noise in each one's tissue over the level. Near the floor it is less."""
    mean, level = images.mean(0), at_pixels(channel.level, inside.shape)
    tissue = inside & (mean >= min(mean[inside].mean(), mean[inside].max()))
    shares = variance_share(images[:, tissue], level[tissue], channel.floor)
    return np.asarray(np.sqrt(shares.mean(1))[:, None, None])


def of_volume(channel: Estimate, gain: float, scale: Scale) -> Estimate:
    """A noisier volume is no evidence of a higher floor."""
    level = channel.level if gain == 1 else channel.level * np.float32(gain)
    return replace(channel, level=level, floor=channel.floor / max(gain, 1), scale=scale)


def at_pixels(cells: Pixels, shape: Sequence[int]) -> Pixels:
    return _resized(cells, [CELL * side for side in cells.shape])[: shape[0], : shape[1]]


def _cells(image: Pixels) -> Pixels:
    """Over the slice as the engine pads it."""
    padded = np.pad(image, [(0, -side % MULTIPLE) for side in image.shape], "reflect")
    return np.asarray(padded.reshape(len(padded) // CELL, CELL, -1, CELL).mean((1, 3)))


def _resized(cells: Pixels, shape: Sequence[int]) -> Pixels:
    image = torch.tensor(cells)[None, None]
    return F.interpolate(image, tuple(shape), mode="bilinear")[0, 0].numpy()
