"""What a network is shown: planes that are of order 1 at any noise level."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.network.noise import Noise

IMAGE_PLANES = 8
ALIGNED_PLANES = 16
FIT_CELLS = (2, 4)  # Pixels a side. A fit of the slice to its guide spans 3×3 cells.
LEAST_LEVEL = 1e-3


class AlignedImages(NamedTuple):
    """The patient's own images, on the input's grid."""

    neighbours: Tensor
    """(B, 6, H, W): the slices at `neighbours.STEPS`, in the input's intensity scale."""
    closeness: Tensor
    """(B, 6, 1, 1): their `neighbours.closeness`, which is 0 where there is no such slice."""
    guide: Tensor
    """(B, 1, H, W): another contrast, with bright tissue at about 1."""
    guide_level: Tensor
    """(B, 1, 1, 1): the guide's noise level; 0 where there is no guide."""


def image_planes(noisy: Tensor, noise: Noise) -> Tensor:
    """(B, 1, H, W) and its noise to (B, IMAGE_PLANES, H, W)."""
    local, level = local_mean(noisy), noise.level + LEAST_LEVEL
    floor = noise.floor * level
    return stacked(
        4 * (noisy - 0.4),
        compressed((noisy - local) / level),
        2 * (noisy / (2 * level)).tanh() - 1,
        4 * floor.square() / (floor.square() + local.square() + 1e-6) - 1,
        level.log() / 2 + 1.4,
        noise.floor.log1p() - 0.8,
        *(2 * noise.correlation).split(1, 1),
    )


def aligned_planes(noisy: Tensor, noise: Noise, aligned: AlignedImages) -> Tensor:
    """(B, ALIGNED_PLANES, H, W). The planes of an image that is missing are 0."""
    level = noise.level + LEAST_LEVEL
    differences = compressed((aligned.neighbours - noisy) / level) * (aligned.closeness > 0)
    guided, guide_level = aligned.guide_level > 0, aligned.guide_level + 0.01
    detail, fits = torch.zeros_like(noisy), [torch.zeros_like(noisy)] * len(FIT_CELLS)
    if guided.is_cuda or guided.any():  # To ask a GPU would take longer than the work.
        detail = compressed((aligned.guide - local_mean(aligned.guide)) / (guide_level + 0.02))
        fits = [
            compressed((guided_filter(noisy, aligned.guide, level, c) - noisy) / level)
            for c in FIT_CELLS
        ]
    return stacked(
        *differences[:, :2].split(1, 1),
        *aligned.closeness[:, :2].split(1, 1),
        guided * 4 * (aligned.guide - 0.4),
        guided * detail,
        guided * (guide_level.log() / 2 + 1.4),
        guided.to(noisy.dtype),
        *differences[:, 2:4].split(1, 1),
        *aligned.closeness[:, 2:4].split(1, 1),
        *(guided * fit for fit in fits),
        *differences[:, 4:].split(1, 1),
    )


def guided_filter(noisy: Tensor, guide: Tensor, level: Tensor, cell: int) -> Tensor:
    """The slice as a local linear function of its guide: the guided filter of He et al. (2013).

    Convolutions learn such products slowly. What only the guide shows gets a slope near 0.
    """
    moments = torch.cat([noisy, guide, noisy * guide, guide.square(), level.square()], 1)
    means = local_mean(F.avg_pool2d(moments.contiguous(memory_format=torch.channels_last), cell))
    y, g, yg, gg, variance = means.split(1, 1)
    slope = (yg - y * g) / (gg - g * g + variance / (3 * cell) ** 2 + 1e-5)
    line = F.interpolate(torch.cat([slope, y - slope * g], 1), noisy.shape[2:], mode="bilinear")
    return line[:, :1] * guide + line[:, 1:]


def local_mean(image: Tensor) -> Tensor:
    around = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = around[:, :, :-2] + around[:, :, 1:-1] + around[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def compressed(x: Tensor) -> Tensor:
    """Linear at the size of noise, and bounded at the size of edges."""
    return x * (1 + x.square() / 16).rsqrt()


def stacked(*planes: Tensor) -> Tensor:
    device = planes[0].device.type
    if torch.is_autocast_enabled(device):  # Narrowed first, there is half as much to move.
        planes = tuple(plane.to(torch.get_autocast_dtype(device)) for plane in planes)
    stacked = torch.cat(torch.broadcast_tensors(*planes), 1)
    return stacked.contiguous(memory_format=torch.channels_last)
