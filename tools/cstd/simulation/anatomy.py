"""Clean images as another sequence, coil or position of the patient would show them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cstd.simulation.sampler import Sampler

KNOTS = (0.03, 0.25, 0.5, 0.9, 2.0)


def remapped(images: Tensor, values: Tensor) -> Tensor:
    """By the piecewise linear curve from 0 through (B, 4, 1, 1) values at the KNOTS."""
    result, before = torch.zeros_like(images), torch.zeros_like(values[:, :1])
    for low, high, value in zip(KNOTS, KNOTS[1:], values.split(1, 1), strict=False):
        result.addcmul_(images.clamp(low, high) - low, (value - before) / (high - low))
        before = value
    return result


def recontrasted(images: Tensor, new: Tensor, signed: Tensor, sampler: Sampler) -> Tensor:
    """The `new` ones get a contrast that the data lacks, and of those the `signed` go below 0."""
    if new.any():
        values = sampler.uniform(0.05, 1, len(KNOTS) - 1)
        images = remapped(images, (2 * values - 1.05).where(signed, values)).where(new, images)
    if (bent := ~new & sampler.chance(0.12)).any():
        images = (images.abs() ** sampler.log_uniform(0.65, 1.7)).where(bent, images)
    shading = sampler.choice((0.22, sampler.uniform(0, 0.5)), otherwise=0.0)
    nearly_air = sampler.choice((0.015, sampler.uniform(0, 0.5).square()), otherwise=1.0)
    images = images * (nearly_air * (shading * sampler.field(images.shape[2:], 96)).exp())
    ghost = sampler.choice((0.08, sampler.uniform(0, 0.05)), otherwise=0.0)
    return images + ghost * images.roll(images.shape[2] // 2, 2)


def displaced(images: Tensor, pixels: Tensor, sampler: Sampler) -> Tensor:
    """Moved by about this many pixels, and turned by as many degrees."""
    if not len(some := pixels.flatten().nonzero()[:, 0]):
        return images
    angle, right, down = (pixels * sampler.normal(1, 3))[some].flatten(1).unbind(1)
    cos, sin, (height, width) = angle.deg2rad().cos(), angle.deg2rad().sin(), images.shape[2:]
    motion = torch.stack([cos, -sin, 2 * right / width, sin, cos, 2 * down / height], 1)
    grid = F.affine_grid(motion.view(-1, 2, 3), [len(some), *images.shape[1:]], False)
    moved = F.grid_sample(images[some], grid, "bicubic", "reflection", False)
    return images.index_copy(0, some, moved.clamp(min=0))


def warped(images: Tensor, flow: Tensor) -> Tensor:
    """By (B, 2, H, W) pixels, to the right and down."""
    same = torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)
    shares = 2 * flow.permute(0, 2, 3, 1) / flow.new_tensor(images.shape[:1:-1])
    grid = F.affine_grid(same, list(images.shape), False) + shares
    return F.grid_sample(images, grid, "bicubic", "reflection", False)
