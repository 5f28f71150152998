"""A simulated scanner: the noise that the networks learn to remove."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from cstd_denoising.intensity import Pixels

MOST_FLOOR = 0.75  # Of bright tissue. Above it there is no image left to restore.
SIMULATED_CHANNELS = 7  # More coils than this allows are matched in mean and variance.


Export = Literal["plain", "masked", "damped", "windowed"]


@dataclass(frozen=True)
class Protocol:
    sigma: float
    """Of one real channel, as a share of bright tissue."""
    coils: int = 1
    """Combined by root sum of squares. 0 is plain Gaussian noise."""
    band: tuple[float, float] = (1.0, 1.0)
    """The share of each k-space axis that is acquired; 0.5 is twofold interpolation."""
    partial: float = 1.0
    """The share of that band's rows that partial Fourier acquires."""
    taper: float = 0.0
    """The share of the band that a Tukey filter rolls off."""
    g_factor: float = 0.0
    """How far the log of the noise level varies over the image."""
    through: float = 0.0
    """The correlation of noise between the first slice and the others."""
    export: Export = "plain"
    """The air is cut out, or damped as by regularised SENSE; or both ends are clipped."""


class Acquired(NamedTuple):
    noisy: Pixels
    """(slices, H, W)."""
    truth: Pixels
    """(H, W): the first slice as this protocol would show it without noise."""
    level: Pixels
    floor: float
    correlation: tuple[float, float]


def draw_protocol(rng: np.random.Generator, least_sigma: float = 0) -> Protocol:
    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    sigma = rng.uniform(0.19, 0.5) ** 2 if rng.random() < 0.82 else log_uniform(0.003, 0.035)
    sigma = max(sigma, least_sigma * rng.uniform(1, 1.4))
    coils = int(
        rng.choice(
            [0, 1, round(log_uniform(2, 8)), round(log_uniform(2, 32))], p=[0.24, 0.38, 0.26, 0.12]
        )
    )
    if sigma * np.sqrt(2 * coils) > MOST_FLOOR:
        sigma = rng.uniform(0.2, 1) * MOST_FLOOR / np.sqrt(2 * coils)
    if rng.random() < (0.85, 0.4, 0.12)[min(coils, 2)]:
        return Protocol(sigma, coils)
    square, oblong = (rng.uniform(0.48, 1),) * 2, rng.uniform(0.48, 1.2, 2).clip(max=1)
    rows, columns = rng.choice(np.array([(1, 1), square, oblong]), p=[0.16, 0.38, 0.46])
    exports: list[Export] = ["plain", "masked", "damped", "windowed"]
    return Protocol(
        sigma,
        coils,
        band=(rows, columns),
        partial=rng.uniform(0.62, 0.9) if rng.random() < 0.12 else 1.0,
        taper=rng.uniform(0.1, 0.9) if rng.random() < 0.25 else 0.0,
        g_factor=rng.uniform(0, 0.9) if rng.random() < 0.8 else 0.0,
        through=rng.uniform(0, 0.7) if rng.random() < 0.3 else 0.0,
        export=exports[rng.choice(4, p=[0.6, 0.13, 0.12, 0.15])],
    )


def acquire(
    clean: Pixels, head: NDArray[np.bool_], protocol: Protocol, rng: np.random.Generator
) -> Acquired:
    """Scans (slices, H, W), whose head is (H, W)."""
    shape = clean.shape[1:]
    window = _window(shape, protocol)
    filtered = bool(window.min() < 1)
    if filtered:
        clean = np.abs(fft.ifft2(fft.fft2(clean) * window))
    level = np.float32(protocol.sigma) * _g_factor(head, protocol.g_factor, rng)
    if protocol.export == "damped" and head.mean() > 0.1:
        near = ndimage.uniform_filter(head.astype(np.float32), rng.integers(5, 25))
        level *= np.float32(rng.uniform(0.1, 0.7)) ** (1 - 2 * near).clip(min=0)

    others = max(2 * protocol.coils - 1, 0)  # The channels that hold no signal.
    simulated = min(others, SIMULATED_CHANNELS)
    noise = rng.standard_normal((len(clean), simulated // 2 + 1, *shape, 2), np.float32)
    noise[1:] = protocol.through * noise[:1] + (1 - protocol.through**2) ** 0.5 * noise[1:]
    channels = noise.view(np.complex64)[..., 0]
    if filtered:
        channels = fft.ifft2(channels * (window / np.sqrt(np.mean(window**2))), norm="ortho")
    noisy = clean + level * channels[:, 0].real
    if others:
        power = channels[:, 0].imag ** 2 + (np.abs(channels[:, 1:]) ** 2).sum(1)
        power = others + (power - simulated) * (others / simulated) ** 0.5
        noisy = np.sqrt(noisy**2 + level**2 * power.clip(min=0))

    truth, floor = clean[0], (2 * protocol.coils) ** 0.5
    if protocol.export == "masked" and head.mean() > 0.1:
        unmasked = ndimage.maximum_filter(head, 2 * rng.integers(0, 8) + 1)
        noisy, truth = noisy * unmasked, truth * unmasked
    elif protocol.export == "windowed":
        black = max(np.percentile(noisy[0, ::3, ::3], rng.uniform(0, 4)), np.float32(0))
        white = np.percentile(noisy[0, ::3, ::3], rng.uniform(97, 100)) - black
        noisy = (noisy - black).clip(0, white)
        if others:
            # The black level is lost with the window, so only the floor that still shows can go.
            air = (level * others**0.5 - black).clip(min=0)
            shown = (np.sqrt(truth**2 + level**2 * others) - black).clip(min=0)
            truth = np.sqrt((shown**2 - air**2).clip(min=0))
            floor = float(np.sqrt(np.mean((air / level) ** 2) + 1))
        else:
            truth = truth - black
        truth = truth.clip(0, white)
    return Acquired(noisy, truth, level, floor, _correlation(window))


def _window(shape: tuple[int, ...], protocol: Protocol) -> Pixels:
    """The weight of each k-space sample."""
    axes = []
    for side, band in zip(shape, protocol.band, strict=True):
        k = 2 * fft.fftfreq(side) / band
        roll_off = ((abs(k) - 1) / max(protocol.taper, 1e-6) + 1).clip(0, 1) * (protocol.taper > 0)
        axes.append((abs(k) <= 1) * (0.54 + 0.46 * np.cos(np.pi * roll_off)))
    axes[0] *= 2 * fft.fftfreq(shape[0]) / protocol.band[0] <= 2 * protocol.partial - 1
    return np.outer(axes[0], axes[1]).astype(np.float32)


def _correlation(window: Pixels) -> tuple[float, float]:
    rows, columns = (
        float(np.average(np.cos(2 * np.pi * fft.fftfreq(len(power))), weights=power))
        for power in ((window**2).sum(1), (window**2).sum(0))
    )
    return rows, columns


def _g_factor(head: NDArray[np.bool_], spread: float, rng: np.random.Generator) -> Pixels:
    """A smooth map around 1: a few broad hills or hollows.

    The first is mostly a hill deep in the head, where the coils are least sensitive.
    """
    log = np.zeros(head.shape, np.float32)
    for n in range(rng.choice([1, 2, 3], p=[0.5, 0.3, 0.2]) if spread else 0):
        centre, sign = rng.uniform(0, head.shape), rng.choice([1, -1])
        if n == 0 and head.any() and rng.random() < 0.7:
            centre, sign = np.argwhere(head).mean(0) + rng.normal(0, 15, 2), 1
        widths = rng.uniform(35, 110) * rng.uniform(0.75, 1.3, 2)
        rows, columns = (
            np.exp(-(((np.arange(side) - at) / width) ** 2))
            for side, at, width in zip(head.shape, centre, widths, strict=True)
        )
        log += spread * sign / (n + 1) * np.outer(rows, columns)
    return np.asarray(np.exp(log - log.mean()))
