"""Examples for the second pass: a slice, and what a prior exam or a reference would show there."""

import torch
from torch import Tensor

from cstd.simulation.anatomy import recontrasted, warped
from cstd.simulation.lesions import COUNT, Lesions
from cstd.simulation.sampler import Sampler
from cstd.simulation.scanner import Protocol, acquire
from cstd_denoising.network.planes import local_mean
from cstd_denoising.network.second_pass import Overlay

THIN_SLICES = 15  # From which a thick slice and four of another exam are made.


def resliced(thin: Tensor, spacing: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor, Tensor]:
    """Two exams of the same (B, THIN_SLICES, H, W) anatomy, whose slices lie and tilt differently.

    Returns the middle slice of one, the four nearest of the other, and the (B, 1, H, W) place of
    the first between the middle two of those, from 0 to 1.
    """
    steps = torch.arange(THIN_SLICES, device=thin.device)[:, None] - THIN_SLICES // 2
    thickness = (sampler.choice((0.25, 1.0), otherwise=sampler.uniform(2, 4)) / spacing).clamp(
        1, 3.5
    )
    other = (thickness * sampler.choice((0.5, 1.0), otherwise=sampler.uniform(0.7, 1.4))).clamp(
        1, 3.5
    )
    between = sampler.uniform()

    def averaged(centres: Tensor, width: Tensor) -> Tensor:
        profile = (width / 2 + 0.5 - (steps - centres).abs()).clamp(0, 1)[..., 0]
        return torch.einsum("bkz,bzhw->bkhw", profile / profile.sum(2, keepdim=True), thin)

    centres = (torch.arange(-1, 3, device=thin.device).view(4, 1, 1) - between) * other
    error = sampler.normal(0.1) + sampler.uniform(0, 0.25) * sampler.field(thin.shape[2:], 96)
    return averaged(0 * between, thickness), averaged(centres, other), (between + error).clamp(0, 1)


def overlaid(
    slices: Tensor,
    between: Tensor | None,
    lesions: Lesions,
    shown: Tensor,
    like: Protocol,
    sampler: Sampler,
) -> Overlay:
    """Another exam's clean slices as registration leaves them, or one of a reference.

    It has the lesions that are `shown`, and its own contrast, shading, sharpness and noise.
    """
    count, nothing = slices.shape[1], sampler.chance(0)
    slices = recontrasted(slices, sampler.chance(0.06), nothing, sampler)
    where = torch.ones_like(lesions.contrast)
    if between is not None:  # A small lesion lies in one of the two nearest slices, or in both.
        nearest = sampler.chance(0.5, COUNT) + 1 == torch.arange(4, device=where.device)[:, None]
        where = torch.where(
            nearest, 1, sampler.uniform(-1, 1, 4 * COUNT).view_as(nearest).clamp(min=0)
        )
    elif count > 1:  # Interpolation has spread it over two of them.
        share, below = sampler.uniform(0.45, 1, COUNT), sampler.chance(0.5, COUNT)
        where = torch.cat([share, below * (1 - share), ~below * (1 - share)], 2)
    slices = slices + lesions.painted(lesions.contrast * shown * where)
    soft = sampler.choice((0.35, sampler.uniform(-0.4, 1)), otherwise=0.0)
    slices = slices.lerp(local_mean(slices), soft).clamp(min=0)

    as_noisy = like.sigma * sampler.uniform(0.2, 1.2)
    sigma = sampler.choice(
        (0.7 if count == 3 else 0.2, 1e-4),
        (0.17, as_noisy),
        otherwise=sampler.uniform(0.005, 0.035),
    )
    band = sampler.uniform(0.5, 1.4, 2).clamp(max=1).where(sampler.chance(0.5), 1)
    slices = acquire(slices, Protocol(sigma, 1, band[:, :1], band[:, 1:]), sampler).noisy
    if between is None:
        images = slices
    else:
        images = slices[:, :-1].lerp(slices[:, 1:], between)[:, [1, 0, 2]]
    off = sampler.choice(
        (0.08, sampler.uniform(0.5, 2.5)), otherwise=sampler.uniform(0, 0.6).square()
    )
    flow = off * sampler.field(images.shape[2:], 24, 2)
    images = warped(images, flow).expand(-1, 3, -1, -1) * sampler.log_uniform(0.8, 1.25)
    edge = sampler.field(images.shape[2:], 192) > sampler.choice((0.08, -0.5), otherwise=-9.0)
    return Overlay(images * edge, edge.float())
