"""Denoises all volumes of a series at one slice position, through their principal components."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from cstd_denoising.imaging.components import leading, projected, restored, strays
from cstd_denoising.imaging.courses import with_courses_kept
from cstd_denoising.imaging.floor import without_floor
from cstd_denoising.imaging.intensity import Pixels, Scale, peak
from cstd_denoising.imaging.masks import Mask, cut_out
from cstd_denoising.inference.batches import Neighbour, Task
from cstd_denoising.inference.checks import checked
from cstd_denoising.inference.engine import Result
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.inference.series_noise import (
    SeriesNoise,
    at_pixels,
    measured,
    of_volume,
    spreads,
)
from cstd_denoising.network.noise import Noise

Keep = Literal["courses", "curves"] | None
"""What no small focus may lose: any change over the volumes, or that of a relaxation curve."""
CURVE = 3  # The components that hold a curve's height and its time constant.
LEAST_PEAK = 5  # Times the noise. The networks have seen no image that is noisier.
UNEVEN = 1.1  # Volumes whose noise differs by more would give components of noise alone.


@dataclass(frozen=True)
class Slab:
    """The slices at one position."""

    source: Pixels
    """(volumes, H, W)."""
    cut: Mask
    images: Pixels
    """The same with no signal at 0, and as much noise in each."""
    black: float
    gains: Pixels
    """(volumes, 1, 1)."""

    @classmethod
    def of(cls, source: Pixels, black: float, gains: Pixels) -> "Slab":
        cut, gains = np.stack([cut_out(image) for image in source]), gains[:, None, None]
        images = np.asarray((source - np.float32(black)) * ~cut / gains, np.float32)
        return cls(source, cut, images, black, gains)


@dataclass(frozen=True)
class Plan:
    """All that is known of a slab before the network runs. It is far smaller than the slab."""

    noise: SeriesNoise
    estimates: list[Estimate]
    """For each volume."""
    together: Mask
    """The volumes that help each other. The rest are denoised alone, and so spread nowhere."""
    spreads: Pixels
    """(volumes together, 1, 1): they are divided by it, so that all have the same noise."""
    basis: Pixels


def planned(slab: Slab, alone: Estimate, sigma: float | None, keep_floor: bool) -> Plan | None:
    """`alone` is the estimate of one volume. A slab that shows no noise has no plan."""
    together = np.ptp(slab.images, axis=(1, 2)) > 0
    if sigma == 0 or not together.any():
        return None
    inside = slab.cut[together].mean(0) < 0.5
    if not inside.any():
        return None
    together[together] = ~strays(slab.images[together], inside)
    images = slab.images[together]
    noise = measured(images, inside, alone, sigma)
    each = spreads(images, inside, noise.channel)
    if each.max() > UNEVEN * each.min():
        images = images / each
        evened = measured(images, inside, replace(alone, floor=0), sigma)
        noise = replace(noise, magnitude=evened.magnitude)
    else:
        each = np.ones_like(each)
    spread = at_pixels(noise.magnitude.level, inside.shape)
    channel = replace(noise.channel, floor=0) if keep_floor else noise.channel
    estimates = [
        of_volume(channel, float(gain), Scale(slab.black, peak(image) * float(gain)))
        for image, gain in zip(slab.images, slab.gains.flat, strict=True)
    ]
    basis = leading(images, inside, spread, channel.correlation)
    return Plan(noise, estimates, together, each, basis)


def tasks_of(slab: Slab, plan: Plan, beside: Sequence[tuple[Slab, float] | None]) -> Iterator[Task]:
    """The leading components, then the volumes that go alone. `beside` has their closeness."""
    around = [(_transformed(near[0].images, plan), near[1]) if near else None for near in beside]
    for n, image in enumerate(_transformed(slab.images, plan)):
        is_component = n < len(plan.basis)
        noise = plan.noise.magnitude if is_component else replace(plan.noise.channel, floor=0)
        noise = replace(noise, scale=Scale(0, max(peak(image), LEAST_PEAK * noise.sigma)))
        neighbours = [Neighbour(near[0][n], near[1]) if near else None for near in around]
        yield Task(image, noise, neighbours=neighbours)


def results_of(slab: Slab, plan: Plan, denoised: Pixels, keep: Keep) -> list[Result]:
    """Each volume's slice, from the results of `tasks_of`."""
    channel, shape = plan.noise.channel, slab.images.shape[1:]
    level, spread = (at_pixels(e.level, shape) for e in (channel, plan.noise.magnitude))
    if keep == "curves":
        kept = np.r_[: min(CURVE, len(plan.basis)), len(plan.basis) : len(denoised)]
        noisy = _transformed(slab.images, plan)[kept]
        denoised[kept] = with_courses_kept(noisy, denoised[kept], spread)
    components, alone = np.split(denoised, [len(plan.basis)])
    estimate = np.empty_like(slab.images)
    estimate[~plan.together] = alone
    estimate[plan.together] = plan.spreads * restored(
        slab.images[plan.together] / plan.spreads,
        plan.basis,
        components,
        spread,
        channel.correlation,
    )
    estimate *= ~slab.cut
    result = with_courses_kept(slab.images, estimate, spread) if keep == "courses" else estimate
    for n, volume in enumerate(plan.estimates):
        result[n] += without_floor(estimate[n], level, volume.floor) - estimate[n]
    return _checked(slab, plan.estimates, result * slab.gains, level * slab.gains)


def _transformed(images: Pixels, plan: Plan) -> Pixels:
    together, alone = images[plan.together] / plan.spreads, images[~plan.together]
    return np.concatenate([projected(together, plan.basis), alone])


def _checked(slab: Slab, estimates: list[Estimate], result: Pixels, level: Pixels) -> list[Result]:
    def columns(values: Sequence[Sequence[float]]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32)[..., None, None]

    peaks = columns([[e.scale.peak] for e in estimates])
    noisy, output, levels = (
        torch.from_numpy(images)[:, None] / peaks
        for images in (slab.images * slab.gains, result * ~slab.cut, level)
    )
    floors, correlations = [[e.floor] for e in estimates], [e.correlation for e in estimates]
    output, checks = checked(noisy, output, Noise(levels, columns(floors), columns(correlations)))
    denoised = slab.source + ((output - noisy) * peaks)[:, 0].numpy() * ~slab.cut
    denoised = denoised.clip(min=0) if slab.source.min() >= 0 else denoised
    return list(map(Result, denoised, checks))
