"""The range of scans that the networks are trained on: how they were acquired, and how saved."""

import torch
from torch import Tensor

from cstd.simulation.sampler import Sampler
from cstd.simulation.scanner import Acquired, Protocol, depth_in_body

MOST_FLOOR = 0.75  # Of bright tissue. Above it there is no image left to restore.


def draw_protocols(sampler: Sampler, least_sigma: Tensor, quiet: Tensor | float) -> Protocol:
    """`quiet` is the share of scans whose noise is hardly visible."""
    low, high = sampler.log_uniform(0.002, 0.05), sampler.uniform(0.17, 0.53) ** 2
    sigma = low.where(sampler.uniform() < quiet, high)
    sigma = sigma.maximum(least_sigma * sampler.uniform(1, 1.4))
    few, many = (sampler.log_uniform(2, most).round() for most in (8, 32))
    coils = sampler.choice((0.22, 0.0), (0.22, few), (0.1, many), otherwise=1.0)
    highest = MOST_FLOOR / (2 * coils).sqrt()
    sigma = sigma.where(sigma <= highest, highest * sampler.uniform(0.2, 1))

    varied = sampler.uniform() > torch.where(coils > 1, 0.12, 0.72 - 0.27 * coils)
    square, oblong = sampler.uniform(0.48, 1), sampler.uniform(0.48, 1.2, 2).clamp(max=1)
    bands = sampler.choice((0.25, 1.0), (0.33, square), otherwise=oblong).where(varied, 1)

    def sometimes(share: float, low: float, high: float, plain: float) -> Tensor:
        return sampler.uniform(low, high).where(varied & sampler.chance(share), plain)

    return Protocol(
        sigma,
        coils,
        row_band=bands[:, :1],
        column_band=bands[:, 1:],
        partial=sometimes(0.14, 0.62, 0.9, 1),
        taper=sometimes(0.28, 0.1, 1, 0),
        g_factor=sometimes(0.8, 0, 0.95, 0),
        damping=sometimes(0.14, 0.1, 0.7, 1),
        through=sometimes(0.3, 0, 0.6, 0),
    )


def saved(scan: Acquired, sampler: Sampler) -> tuple[Acquired, Tensor]:
    """Some scans are windowed, rounded or masked. Also returns what the mask keeps."""
    scan = _rounded(_windowed(scan, sampler.chance(0.08), sampler), sampler.chance(0.08), sampler)
    depth = depth_in_body(scan.signal.abs().mean(1, keepdim=True))
    outline = sampler.field(depth.shape[2:], 48)
    # A scanner cuts the air away. A tool that strips the skull cuts through tissue too.
    without_air = depth > sampler.uniform(0.02, 0.8)
    stripped = depth + 0.3 * outline.clamp(max=0.3) > sampler.uniform(0.8, 1.05)
    kept = sampler.choice((0.08, without_air), (0.08, stripped), otherwise=True)
    kept = kept | (kept.float().mean((2, 3), keepdim=True) < 0.1)
    return scan._replace(noisy=scan.noisy * kept, signal=scan.signal * kept), kept


def quantile(images: Tensor, share: Tensor) -> Tensor:
    """(B, 1, 1, 1): of a sample of each example's middle slice, at its own share."""
    values = images[:, images.shape[1] // 2, ::3, ::3].flatten(1).sort().values
    rank = (share.flatten(1) * (values.shape[1] - 1)).round().long()
    return values.gather(1, rank)[..., None, None]


def _windowed(scan: Acquired, chosen: Tensor, sampler: Sampler) -> Acquired:
    """Clipped at both ends. The black level is lost, so only the floor that still shows can go."""
    chosen = chosen & (scan.floor > 0)
    if not chosen.any():
        return scan
    black = quantile(scan.noisy, sampler.uniform(0, 0.04))
    white = quantile(scan.noisy, sampler.uniform(0.97, 1)) - black
    lift = scan.level * (scan.floor.square() - 1).clamp(min=0).sqrt()
    air, shown = ((mean - black).clamp(min=0) for mean in (lift, scan.signal.hypot(lift)))
    signal = (shown.square() - air.square()).clamp(min=0).sqrt().minimum(white)
    floor = ((air / scan.level).square().mean((2, 3), keepdim=True) + 1).sqrt()
    return scan._replace(
        noisy=(scan.noisy - black).clamp(min=0).minimum(white).where(chosen, scan.noisy),
        signal=signal.where(chosen, scan.signal),
        floor=floor.where(chosen, scan.floor),
    )


def _rounded(scan: Acquired, chosen: Tensor, sampler: Sampler) -> Acquired:
    """To whole numbers, where the noise spans only a few of them."""
    if not chosen.any():
        return scan
    step = scan.level.mean((2, 3), keepdim=True) * sampler.uniform(0.1, 1.2)
    return scan._replace(noisy=((scan.noisy / step).round() * step).where(chosen, scan.noisy))
