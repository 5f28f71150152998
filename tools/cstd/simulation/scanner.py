"""A simulated scanner: the noise that the networks learn to remove. It scans whole batches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cstd.simulation.sampler import Sampler
from cstd_denoising.imaging.intensity import Pixels

SIMULATED_CHANNELS = 7  # More coils than this allows are matched in mean and variance.
BODY = 0.07  # Of bright tissue. Air is darker.
Value = float | Tensor


@dataclass(frozen=True)
class Protocol:
    """Each value is a number, or (B, 1, 1, 1) with one for each example."""

    sigma: Value
    """Of one real channel, as a share of bright tissue."""
    coils: Value = 1
    """Combined by root sum of squares. 0 is plain Gaussian noise."""
    row_band: Value = 1
    """The share of that k-space axis that is acquired; 0.5 is twofold interpolation."""
    column_band: Value = 1
    partial: Value = 1
    """The share of the acquired rows that partial Fourier keeps."""
    taper: Value = 0
    """The share of the band that a Tukey filter rolls off."""
    g_factor: Value = 0
    """How far the log of the noise level varies over the image."""
    damping: Value = 1
    """The level in air over that in the body. Regularised SENSE lowers it."""
    through: Value = 0
    """How much of its neighbours' noise each slice has, as after interpolation between them."""


class Acquired(NamedTuple):
    noisy: Tensor
    """(B, slices, H, W)."""
    signal: Tensor
    """The same, as this protocol would show it without noise."""
    level: Tensor
    """(B, 1, H, W). With the next two, it is what `Noise` holds."""
    floor: Tensor
    correlation: Tensor


class Simulated(NamedTuple):
    noisy: Pixels
    signal: Pixels
    level: Pixels
    floor: float


def simulate(clean: Pixels, protocol: Protocol, seed: int = 0) -> Simulated:
    """`acquire` for one array, of (H, W) or (slices, H, W)."""
    slices = torch.tensor(np.array(clean, np.float32)).view(1, -1, *clean.shape[-2:])
    scan = acquire(slices, protocol, Sampler(1, seed))
    noisy, signal = (images.reshape(clean.shape).numpy() for images in scan[:2])
    return Simulated(noisy, signal, scan.level[0, 0].numpy(), float(scan.floor))


def acquire(clean: Tensor, protocol: Protocol, sampler: Sampler) -> Acquired:
    """Scans (B, slices, H, W), with the slices in their order in space."""
    column = clean.new_ones(len(clean), 1, 1, 1)
    protocol = Protocol(*(column * value for value in vars(protocol).values()))
    sigma, coils, *_, g_factor, damping, through = vars(protocol).values()
    rows, columns = _windows(clean.shape[2:], protocol)
    window = rows * columns
    signal = _filtered(clean.to(torch.complex64), window)
    signal = signal.abs().where(coils > 0, signal.real)
    depth = depth_in_body(clean.abs().mean(1, keepdim=True))
    level = sigma * _unevenness(depth, g_factor, sampler) * damping ** (1 - 3 * depth).clamp(min=0)

    def channels(some: Tensor) -> Tensor:
        """The real and the imaginary channel of one coil, for these examples."""
        white = sampler.noise(len(some), *clean.shape[1:], 2)
        if clean.shape[1] > 1:
            share = through[some, ..., None]
            white += share * (white.roll(1, 1) + white.roll(-1, 1))
            white /= (1 + 2 * share**2).sqrt()
        gain = window[some].square().mean((2, 3), keepdim=True).rsqrt()
        return torch.view_as_real(_filtered(torch.view_as_complex(white), window[some]) * gain)

    real, imaginary = channels(torch.arange(len(clean), device=clean.device)).unbind(-1)
    power, idle = imaginary.square(), (2 * coils - 1).clamp(min=1)  # Those that hold no signal.
    for coil in range(1, SIMULATED_CHANNELS // 2 + 1):
        if len(some := (coils.flatten() > coil).nonzero()[:, 0]):
            more = channels(some).square()
            power[some] += more[..., 0] + more[..., 1]
    simulated = idle.clamp(max=SIMULATED_CHANNELS)
    power = (idle + (power - simulated) * (idle / simulated).sqrt()).clamp(min=0)
    noisy = signal + level * real
    noisy = (noisy.square() + level.square() * power).sqrt().where(coils > 0, noisy)
    correlation = torch.cat([_correlation(rows), _correlation(columns)], 1)
    return Acquired(noisy, signal, level, (2 * coils).sqrt(), correlation)


def depth_in_body(clean: Tensor) -> Tensor:
    """(B, 1, H, W): 0 in open air, 1/2 near the skin and 1 well inside, small cavities included."""
    tissue = F.max_pool2d((F.avg_pool2d(clean, 4, ceil_mode=True) > BODY).float(), 3, 1, 1)
    smooth = F.avg_pool2d(tissue, 5, 1, 2, count_include_pad=False)
    return F.interpolate(smooth.square(), clean.shape[2:], mode="bilinear")


def _filtered(images: Tensor, window: Tensor) -> Tensor:
    if len(some := (window.flatten(1).amin(1) < 1).nonzero()[:, 0]):
        images[some] = torch.fft.ifft2(torch.fft.fft2(images[some]) * window[some])
    return images


def _windows(shape: torch.Size, protocol: Protocol) -> tuple[Tensor, Tensor]:
    """The weights of k-space's rows, (B, 1, H, 1), and of its columns, (B, 1, 1, W)."""
    taper = torch.as_tensor(protocol.taper)
    down, across = (2 * torch.fft.fftfreq(side, device=taper.device) for side in shape)
    down, across = down[:, None] / protocol.row_band, across / protocol.column_band

    def tukey(k: Tensor) -> Tensor:
        roll_off = ((k.abs() - 1) / taper.clamp(min=1e-6) + 1).clamp(0, 1) * (taper > 0)
        return torch.where(k.abs() <= 1, 1 - 0.46 * (1 - (roll_off * torch.pi).cos()), 0)

    return tukey(down) * (down <= 2 * protocol.partial - 1), tukey(across)


def _correlation(window: Tensor) -> Tensor:
    power = window.flatten(1).square()
    turns = (2 * torch.pi * torch.fft.fftfreq(power.shape[1], device=power.device)).cos()
    correlation: Tensor = power @ turns / power.sum(1)
    return correlation[:, None, None, None]


def _unevenness(depth: Tensor, spread: Tensor, sampler: Sampler) -> Tensor:
    """A smooth map around 1: a few hills or hollows.

    The first is mostly a hill deep in the body, where the coils are least sensitive.
    """
    inside, hills = sampler.chance(0.7), []
    first = torch.arange(3, device=depth.device).view(1, 3, 1, 1) == 0
    widths = sampler.log_uniform(20, 120, 3)
    for axis in (2, 3):
        places = torch.arange(depth.shape[axis], device=depth.device)
        places = places[:, None] if axis == 2 else places
        middle = (depth * places).sum((2, 3), keepdim=True) / (depth.sum((2, 3), keepdim=True) + 1)
        anywhere = sampler.uniform(0, depth.shape[axis], 3)
        centres = (middle + sampler.normal(15)).where(inside & first, anywhere)
        hills.append(
            (-(((places - centres) / (widths * sampler.uniform(0.75, 1.3, 3))) ** 2)).exp()
        )
    heights = sampler.uniform(-0.5, 0.5, 3) * sampler.chance(0.5, 3)
    heights = torch.where(first, torch.where(inside | sampler.chance(0.5), 1.0, -1.0), heights)
    log = (spread * heights * hills[0] * hills[1]).sum(1, keepdim=True)
    return (log - log.mean((2, 3), keepdim=True)).exp()
