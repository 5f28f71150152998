"""Spares the network the open air around the body, which is up to half of a head's slices."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.network.noise import CELL, Noise
from cstd_denoising.network.planes import AlignedImages

Network = Callable[[Tensor, Noise, AlignedImages | None], Tensor]
Box = tuple[slice, slice]
Planes = TypeVar("Planes", Noise, AlignedImages)

SMALLEST_SLICE = 128 * 128  # Smaller ones gain more from being run together.
SIDES = 2  # Cells. A box's sides are multiples, since each new size is slow the first time.
DARK_TISSUE = 0.15  # Of bright tissue. Where this could pass for air, the whole slice is run.
LEVEL_TOLERANCE = 1.1
CUT_OUT = 0.25  # The share of zeros from which a cell is no sample of air.
CELL_ABOVE_AIR, PIXEL_ABOVE_AIR = 0.45, 4.5  # In units of the level, which noise seldom reaches.


def around_bodies(
    network: Network, noisy: Tensor, noise: Noise, aligned: AlignedImages | None
) -> Tensor:
    """As `network` on (B, 1, H, W), but each slice is cut to the box that holds all its signal."""
    if noisy.is_cuda or noisy[0].numel() < SMALLEST_SLICE:
        return network(noisy, noise, aligned)
    signal = _signal(noisy, noise)
    boxes = [(_span(cells.any(1)), _span(cells.any(0))) for cells in signal[:, 0]]
    if all(noisy[0, 0][box].shape == noisy.shape[2:] for box in boxes):
        return network(noisy, noise, aligned)
    results = []
    for n, box in enumerate(boxes):
        one, its = noisy[n, None], _cut(noise, n, box)
        inside = network(one[..., *box], its, aligned and _cut(aligned, n, box))
        results.append(_with_air(inside, box, one, noise.level[n, None], signal[n, None]))
    return torch.cat(results)


def _signal(noisy: Tensor, noise: Noise) -> Tensor:
    """(B, 1, H/8, W/8): the cells that hold more than noise and its floor."""
    level = F.avg_pool2d(noise.level, CELL)
    air = LEVEL_TOLERANCE * noise.floor.clamp(min=1) * level
    most = (air + CELL_ABOVE_AIR * level * noise.widening).square()
    hidden = (most - (noise.floor * level).square()).sqrt()  # The signal that stays under that.
    bright = F.avg_pool2d(noisy.square(), CELL) > most
    bright |= hidden.mean((2, 3), keepdim=True) > DARK_TISSUE
    return bright | (F.max_pool2d(noisy.abs(), CELL) > air + PIXEL_ABOVE_AIR * level)


def _span(cells: Tensor) -> slice:
    """The pixels from the first of these cells to the last, and a cell or more to either side."""
    found = cells.nonzero()[:, 0].tolist() or [len(cells) // 2]
    length = found[-1] - found[0] + 3
    length = min(length + -length % SIDES, len(cells))
    first = min(max(found[0] - 1, 0), len(cells) - length)
    return slice(CELL * first, CELL * (first + length))


def _cut(planes: Planes, n: int, box: Box) -> Planes:
    """Slice n's maps within the box, and its single values as they are."""
    own = (plane[n, None] for plane in planes)
    return type(planes)(*(p[..., *box] if p.shape[3] > 1 else p for p in own))


def _with_air(inside: Tensor, box: Box, noisy: Tensor, level: Tensor, signal: Tensor) -> Tensor:
    """The air outside becomes its local mean, lowered as the network lowered that in the box.

    So no seam shows, and a ghost or tissue that is too faint to count as signal stays in view.
    """
    air = ~signal * (F.avg_pool2d((noisy == 0).float(), CELL) < CUT_OUT)
    rows, columns = (slice(side.start // CELL, side.stop // CELL) for side in box)
    rim = air[..., rows, columns].clone()
    rim[..., 1:-1, 1:-1] = False
    change = F.avg_pool2d((inside - noisy[..., *box]) / (level[..., *box] + 1e-9), CELL)
    lowered = change[rim].median().nan_to_num()
    means = F.avg_pool2d(noisy, CELL)
    sums = F.avg_pool2d(torch.cat([means * air, air.float()], 1), 3, 1, 1)
    means = (sums[:, :1] / sums[:, 1:]).where(air, means)
    result = F.interpolate(means, scale_factor=CELL, mode="bilinear") + lowered * level
    result[..., *box] = inside
    return result
