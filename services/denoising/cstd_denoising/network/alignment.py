"""Lays another image of the same anatomy over a first estimate, to a fraction of a pixel.

Matched textures place a reference as a whole, as registration does a prior exam. A smooth flow
then takes up what is left: breathing, another posture, the distortion of another scanner.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cstd_denoising.imaging.masks import TISSUE
from cstd_denoising.network.matcher import match
from cstd_denoising.network.planes import local_mean
from cstd_denoising.network.second_pass import Overlay

MATCHED_SIDE = 128  # Both images are brought to this size, at which little noise is left.
AGREEING = 3.0  # Pixels of that size, within which a match agrees with a motion.
FLOW_SCALES = (8, 4, 4, 2, 2)
STEADY_CELL, WOBBLE = 16, 1.0  # Pixels.
LEAST_LIKENESS = 0.55  # The correlation of fine detail.
LEAST_OWN_NOISE = 0.75


class Placed(NamedTuple):
    """Slices of another image, and where in them the pixels of ours lie."""

    slices: Tensor
    """(Z, H', W')."""
    mapping: Tensor
    """(3, 3): from our (row, column, 1) to their (slice, row, column)."""
    step: float = 0
    """How many of their slices below and above ours are looked at too."""


def placed(
    extractor: nn.Module, first: Tensor, references: Tensor, least: float
) -> list[Placed | None]:
    """Each by the affine motion that textures agree on, if the `least` share of them does.

    Takes pairs of images, as (B, 1, H, W) and (B, 1, H', W').
    """
    (ours, our_step), (theirs, their_step) = _small(first), _small(references)
    query, keys = extractor(ours).float(), extractor(theirs).float()
    detail = F.avg_pool2d((ours - local_mean(ours)).abs(), 4).flatten(1)
    telling = detail.topk(detail.shape[1] // 4).indices
    asked = query.flatten(2).take_along_dim(telling[:, None], 2)
    index = match(asked[..., None], keys[:, None], patch=1)[0].flatten(1)
    here, there = _cells(telling, query.shape[3]), _cells(index, keys.shape[3])
    apart = there - here - (there - here).median(1, keepdim=True).values
    here = F.pad(here, (0, 1), value=1)

    for reach in (8, 4, 2, 1):
        trust = 1 / (1 + apart.square().sum(2, keepdim=True) / (reach * AGREEING) ** 2) ** 2
        weighted = (here * trust).mT
        motion = torch.linalg.solve_ex(weighted @ here, weighted @ there).result
        apart = here @ motion - there
    agreeing = (apart.norm(dim=2) < AGREEING).float().mean(1)
    area = motion[:, 0, 0] * motion[:, 1, 1] - motion[:, 0, 1] * motion[:, 1, 0]
    found = (agreeing > least) & (area > 0.25) & (area < 4)
    linear = their_step[:, None] * motion[:, :2].mT / our_step
    # These coordinates count from the image's corner, and a pixel's from its middle.
    offset = their_step * motion[:, 2] + linear.sum(2) / 2 - 0.5
    mappings = F.pad(torch.cat([linear, offset[..., None]], 2), (0, 0, 1, 0))
    each = zip(references, mappings, found.tolist(), strict=True)
    return [Placed(image, mapping) if is_found else None for image, mapping, is_found in each]


def laid_over(first: Tensor, other: Placed) -> Overlay | None:
    """For (1, 1, H, W). None unless it shows the same anatomy."""
    lines = (torch.arange(side).to(first) for side in first.shape[2:])
    pixels = torch.stack([*torch.meshgrid(*lines, indexing="ij"), torch.ones_like(first[0, 0])], -1)
    moving, _ = _sampled(other, pixels @ other.mapping.T, (0,), "bilinear")
    pixels[..., :2] += _flow(first, moving)[0].permute(1, 2, 0)
    steps = (0, -other.step, other.step) if other.step else (0,)
    images, covered = _sampled(other, pixels @ other.mapping.T, steps, "bicubic")

    counts = F.avg_pool2d(covered * (first > TISSUE), 2)
    ours, theirs = (counts * _detail(F.avg_pool2d(x, 2)) for x in (first, images[:, :1]))
    if not F.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > LEAST_LIKENESS:
        return None
    return Overlay(images.expand(-1, 3, -1, -1), covered)


def shares_noise(noisy: Tensor, first: Tensor, fitted: Tensor) -> bool:
    """Whether the other image follows the slice more closely than its anatomy could.

    It is then a copy of the slice, or an average with it, and would bring the noise back.
    """
    tissue = (first > TISSUE) & (fitted != noisy)
    to_other, to_first = ((noisy - x)[tissue].var() for x in (fitted, first))
    return bool(to_other < LEAST_OWN_NOISE * to_first)


def _small(image: Tensor) -> tuple[Tensor, Tensor]:
    """At about MATCHED_SIDE, and how many of the image's rows and columns a pixel then spans."""
    sides = image.shape[2:]
    size = [max(4 * round(side * MATCHED_SIDE / max(sides) / 4), 8) for side in sides]
    small = F.interpolate(image, size, mode="bilinear", antialias=True)
    return small, image.new_tensor(sides) / image.new_tensor(size)


def _cells(index: Tensor, columns: int) -> Tensor:
    return 4 * torch.stack([index // columns, index % columns], -1) + 2.0


def _sampled(
    other: Placed, places: Tensor, steps: tuple[float, ...], mode: str
) -> tuple[Tensor, Tensor]:
    """(1, steps, H, W) at (H, W, 3) places, and (1, 1, H, W) where those lie inside.

    The slices are taken as one tall image, since torch has no cubic sampling in three dimensions.
    """
    (count, height, width), (z, y, x) = other.slices.shape, places.unbind(-1)
    half = (places.new_tensor(other.slices.shape) - 1) / 2
    inside = ((places - half).abs() <= half + 0.5).all(-1)
    z = (z + z.new_tensor(steps)[:, None, None]).clamp(0, count - 1)
    sides = torch.stack([z.floor(), z.ceil()]) if count > 1 else z[None]
    tall = sides * height + y.clamp(0, height - 1)
    grid = torch.stack([x.expand_as(tall) / half[2], tall / ((count * height - 1) / 2)], -1) - 1
    slices = other.slices.reshape(1, 1, -1, width)
    values = F.grid_sample(slices, grid.flatten(0, 2)[None], mode, "border", True).view_as(tall)
    images = values[0].lerp(values[-1], z.frac()) * inside
    return images[None], inside[None, None].to(images.dtype)


def _flow(fixed: Tensor, moving: Tensor) -> Tensor:
    """(1, 2, H, W) rows and columns, by Lucas and Kanade's method, from coarse to fine."""
    flow = fixed.new_zeros(1, 2, 1, 1)
    for scale in FLOW_SCALES:
        ours, theirs = (_detail(F.avg_pool2d(image, scale)) for image in (fixed, moving))
        if min(size := ours.shape[2:]) < 8:
            continue
        flow = F.interpolate(flow, size, mode="bilinear")
        shares = (2 * flow / scale).flip(1).permute(0, 2, 3, 1) / flow.new_tensor(size[::-1])
        grid = F.affine_grid(torch.eye(2, 3).to(flow)[None], list(ours.shape), False) + shares
        theirs = F.grid_sample(theirs, grid, "bilinear", "border", False)
        y, x = torch.gradient((ours + theirs) / 2, dim=(2, 3))
        apart = ours - theirs
        sums = F.avg_pool2d(torch.cat([y * y, x * x, y * x, y * apart, x * apart], 1), 4)
        yy, xx, yx, down, right = local_mean(local_mean(sums)).split(1, 1)
        yy, xx = yy + 0.03, xx + 0.03  # Where there is no detail, nothing moves.
        change = torch.cat([xx * down - yx * right, yy * right - yx * down], 1) / (
            yy * xx - yx * yx
        )
        flow = flow + scale * F.interpolate(change.clamp(-1, 1), size, mode="bilinear")
    return _steadied(F.interpolate(flow, fixed.shape[2:], mode="bilinear"))


def _steadied(flow: Tensor) -> Tensor:
    """Without the local wobble that noise gives it. Shifts that small are left to the fit."""
    wide = local_mean(local_mean(F.avg_pool2d(flow, STEADY_CELL, ceil_mode=True)))
    wide = F.interpolate(wide, flow.shape[2:], mode="bilinear")
    local = (flow - wide).square().sum(1, keepdim=True)
    return wide.lerp(flow, local / (local + WOBBLE**2))


def _detail(image: Tensor) -> Tensor:
    """What differs from its surroundings, at about the same strength in any contrast or shading."""
    detail = image - local_mean(local_mean(image))
    return detail * (local_mean(local_mean(detail.square())) + 0.02**2).rsqrt()
