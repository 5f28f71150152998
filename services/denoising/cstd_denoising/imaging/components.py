"""Principal components across the volumes of a series, at one slice position.

Images are (volumes, H, W), and a basis is (components, volumes) with orthonormal rows. The first
components gather the signal of all volumes, and the last hold nothing but noise.
"""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

STRAY = 1.5  # Times what its peers leave unpredicted. Uneven directions alone reach 1.2.
STRAY_SIDE = 4  # Pixels that are averaged, which motion outlasts and noise does not.
PEERS, PEER_WIDTH = 3, 0.15  # Volumes, and the share by which their brightness differs.
BAND = 4  # Rows.
LEAST_COMPONENTS, MOST_COMPONENTS = 3, 48
STANDARD_ERRORS = 5  # By which what is dropped may exceed the noise before it counts as signal.
LEVEL_TOLERANCE = 1.15
WINDOW = 17  # Pixels a side, over which a component's power is measured.
FAINT = 0.05  # Of the noise's power. Less than this cannot be measured there.
MOST_GAIN = 1.6


class Trailing(NamedTuple):
    """What the last components show of the noise."""

    power: Pixels
    """(H, W): their mean square."""
    components: int
    correlation: tuple[float, float]
    brightness: Pixels
    """(H, W): of the volumes that they are made of."""


def unpredicted(images: Pixels, inside: Mask, side: int = 2) -> NDArray[np.float64]:
    """(volumes,): the RMS of what the others do not predict of each, over the usual volume's.

    It is high after motion or a loss of signal, and for the only volume of its contrast.
    """
    covariance = _covariance(scipy.ndimage.uniform_filter(images, (1, side, side))[:, inside])
    covariance += (1e-10 * covariance.diagonal().mean() or 1) * np.eye(len(images))
    left = np.linalg.inv(covariance).diagonal() ** -0.5
    return np.asarray(left / np.median(left))


def strays(images: Pixels, inside: Mask) -> Mask:
    """(volumes,): those that are unlike the others.

    Each is held to those of its brightness, since b=0 has more noise than a shell near the floor.
    A bright one without such peers is no stray: it is a b=0, and shows the anatomy best.
    """
    left, brightness = unpredicted(images, inside, STRAY_SIDE), images[:, inside].mean(1)
    bright = brightness > (1 + 2 * PEER_WIDTH) * np.median(brightness)
    usual = np.where(bright, np.inf, 1)
    for n, own in enumerate(brightness):
        if len(alike := left[np.abs(brightness - own) <= PEER_WIDTH * abs(own)]) >= PEERS:
            usual[n] = max(np.median(alike), 1)
    return np.asarray(left > STRAY * usual)


def trailing(images: Pixels, inside: Mask) -> Trailing:
    """Each band of rows is judged by the components of the bands between.

    Components that were chosen for being small in the same pixels would show too little noise.
    """
    count = max(len(images) // 4, 1)
    bands = np.arange(inside.shape[0]) // BAND % 2 == 0
    last = np.zeros((count, *inside.shape), np.float32)
    for rows in (bands, ~bands):
        basis = _principal(images[:, inside & ~rows[:, None]])[1][-count:]
        last[:, rows] = projected(images[:, rows], basis)
    last *= inside
    # A volume that was copied or computed from others gives a component with no noise at all.
    powers = np.square(last).sum((1, 2))
    last = last[powers >= np.median(powers) / 2]
    power = np.square(last).mean(0)
    same_band = bands[1:] == bands[:-1]
    pairs = (
        (last[:, 1:][:, same_band], last[:, :-1][:, same_band]),
        (last[..., 1:], last[..., :-1]),
    )
    down, across = (_correlation(*pair) for pair in pairs)
    brightness = np.tensordot(np.square(basis).mean(0), images, 1)
    return Trailing(power, len(last), (down, across), brightness)


def leading(
    images: Pixels, inside: Mask, spread: Pixels, correlation: tuple[float, float]
) -> Pixels:
    """The basis of the components that stand out from noise of this (H, W) standard deviation."""
    samples = images[:, inside] / spread[inside]
    variances, basis = _principal(samples)
    # Marchenko and Pastur's bound on the variance that noise alone gives a component.
    bound = (1 + np.sqrt(len(images) * _dependence(correlation) / samples.shape[1])) ** 2
    basis = basis[: np.clip((variances > bound).sum(), LEAST_COMPONENTS, MOST_COMPONENTS)]
    # The networks know bright things on a dark ground best.
    values = basis @ samples
    basis[(values * np.abs(values)).sum(1) < 0] *= -1
    return basis


def projected(images: Pixels, basis: Pixels) -> Pixels:
    return np.tensordot(basis, images, 1)


def restored(
    images: Pixels,
    basis: Pixels,
    components: Pixels,
    spread: Pixels,
    correlation: tuple[float, float],
) -> Pixels:
    """The volumes from denoised components, and from the others where those are more than noise.

    A few pixels that behave like no others are too small to have a leading component.
    """
    noisy = projected(images, basis)
    result = projected(_with_power(components, noisy, spread), basis.T)
    if dropped := len(images) - len(basis):
        rest = images - projected(noisy, basis.T)
        power = np.square(rest).sum(0) / (dropped * np.square(spread))
        share = np.zeros_like(power)
        for side in (1, 3):
            samples = dropped * max(side**2 / _dependence(correlation), 1)
            # Wilson and Hilferty's quantile of a mean square.
            most = LEVEL_TOLERANCE**2 * (1 + STANDARD_ERRORS * np.sqrt(2 / 9 / samples)) ** 3
            found = scipy.ndimage.uniform_filter(power, side).clip(min=most)
            share = np.maximum(share, 1 - (most / found) ** 4, dtype=np.float32)
        result += share * rest
    return result


def _with_power(denoised: Pixels, noisy: Pixels, spread: Pixels) -> Pixels:
    """Each component with the local power that its signal has.

    The estimate with the least error is weaker than the truth, which would lower anisotropy.
    """
    kept, signal = (
        scipy.ndimage.uniform_filter(power, (1, WINDOW, WINDOW)).clip(min=0) + FAINT
        for power in (np.square(denoised / spread), np.square(noisy / spread) - (noisy != 0))
    )
    return np.asarray(denoised * np.sqrt(signal / kept).clip(1, MOST_GAIN))


def _principal(samples: Pixels) -> tuple[NDArray[np.float64], Pixels]:
    """(volumes, pixels) to the variances from the highest down, and their basis."""
    variances, vectors = np.linalg.eigh(_covariance(samples))
    return variances[::-1], np.ascontiguousarray(vectors.T[::-1], np.float32)


def _covariance(samples: Pixels) -> NDArray[np.float64]:
    """About zero, so that air, and what is cut out, are zero in every component."""
    precise = samples.astype(np.float64)
    return precise @ precise.T / max(samples.shape[1], 1)


def _correlation(first: Pixels, second: Pixels) -> float:
    """From how often the signs agree, which no edge and no bright vessel can outweigh."""
    agree = np.sign(first) * np.sign(second)
    return float(np.sin(np.pi / 2 * agree.sum() / max(np.count_nonzero(agree), 1)).clip(0, 0.9))


def _dependence(correlation: tuple[float, float]) -> float:
    """How many pixels make one independent sample of a variance."""
    return float(np.prod(1 + 2 * np.square(correlation)))
