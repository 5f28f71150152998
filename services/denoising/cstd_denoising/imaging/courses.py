"""What a series does over its volumes: what that says of its kind, and how to keep it."""

import numpy as np
import scipy
from numpy.typing import NDArray

from cstd_denoising.imaging.intensity import Pixels

Brightness = NDArray[np.float64]
UNWEIGHTED = 2  # The least that b=0 is brighter than a shell.
SHELL, SHELL_WIDTH = 5, 0.12  # Volumes, and the share by which their brightness differs.
RELAXING = 1.25  # The upper quartile of the brightness over the lower.
FEW = 16  # Volumes. Inversion recovery has no more, and a bolus is followed with more.
DIRECTIONS = 3  # The fewest that a shell has.
FOCI = (2, 3)  # Pixels a side.
HEADROOM = 2.7  # With it, a focus of either size keeps 0.97 even where the estimate has none of it.
PLAIN = 3.5  # Times the noise. A single pixel that stands out by more is left as it is.


def brightness_of(images: Pixels) -> Brightness:
    """(volumes, ...) to the mean of each volume's tissue."""
    mean = images.mean(0)
    return np.asarray(images[:, mean >= min(mean.mean(), mean.max())].mean(1, np.float64))


def looks_like_diffusion(brightness: Brightness) -> bool:
    return _falls_to_a_shell(brightness) or _has_shells(brightness)


def _has_shells(brightness: Brightness) -> bool:
    """Whether it begins bright, and the darker volumes form two or more tight groups."""
    if not brightness.max() > UNWEIGHTED * brightness.min() > 0:
        return False
    logs = np.log(brightness)
    levels = np.sort(logs)
    *shells, brightest = np.split(levels, 1 + np.flatnonzero(np.diff(levels) > 1.5 * SHELL_WIDTH))
    tight = all(len(shell) >= DIRECTIONS and np.ptp(shell) < SHELL_WIDTH for shell in shells)
    return len(shells) > 1 and tight and logs[0] in brightest


def _falls_to_a_shell(brightness: Brightness) -> bool:
    """Whether a bright volume stands next to a shell of far darker ones that are all alike.

    A decay goes on falling, and an enhancement has more bright volumes than dark ones. Spin
    labelling has a bright volume too, but the others go up and down by turns. So has a perfusion
    series that begins with proton density, but the others rise.
    """
    low, high = np.sort([brightness[:-1], brightness[1:]], 0)
    beside = low[(low > 0) & (high > UNWEIGHTED * low)]
    dark = brightness[brightness.max() > UNWEIGHTED * brightness]
    if not len(beside) or len(dark) < 0.6 * len(brightness):
        return False
    turns = np.diff(np.sign(np.diff(dark))) != 0
    if (len(turns) >= 16 and turns.mean() > 0.9) or _rises_gradually(dark):
        return False
    alike = np.abs(brightness / beside[0] - 1) < SHELL_WIDTH
    return bool(alike.sum() >= min(SHELL, len(brightness) - 1))


def is_relaxing(brightness: Brightness) -> bool:
    """Whether all tissue changes much from volume to volume, and not by a contrast agent."""
    lowest, low, high = np.percentile(brightness, [0, 25, 75])
    bolus = len(brightness) > FEW and _rises_gradually(brightness)
    return bool(high > RELAXING * low > 0 and brightness[0] > RELAXING * lowest and not bolus)


def _rises_gradually(brightness: Brightness) -> bool:
    """From one shell to a brighter one is a single step."""
    rise = (brightness - np.minimum.accumulate(brightness)).max()
    steepest = np.diff(brightness).max(initial=0)
    return bool(rise > (RELAXING - 1) * brightness.min() and steepest < 0.6 * rise)


def with_courses_kept(images: Pixels, estimate: Pixels, spread: Pixels) -> Pixels:
    """(volumes, H, W): moved towards the estimate as far as no small focus can be lost by it.

    A weak activation cannot be told from noise, so no estimate holds it. But it is wider than a
    pixel, and so has next to nothing in the finest detail, where the estimate is safe to take.
    That holds for the mean over time too, of which a focus that enhances and stays is a part.
    """
    removed = images - estimate
    removed /= 1 + (np.abs(removed) / (PLAIN * spread)).clip(max=100) ** 8
    spectrum = scipy.fft.dctn(removed, axes=(1, 2)) * _finest(*images.shape[1:])
    return np.asarray(images - scipy.fft.idctn(spectrum, axes=(1, 2)))


def _finest(rows: int, columns: int) -> Pixels:
    """The filter that takes the most noise for a given loss of the foci: 1 less their spectrum."""

    def spectrum(length: int, side: int) -> NDArray[np.float64]:
        cycles = np.arange(length) / (2 * length)
        return np.asarray(side * np.square(np.sinc(side * cycles) / np.sinc(cycles)))

    foci = np.mean([np.outer(spectrum(rows, side), spectrum(columns, side)) for side in FOCI], 0)
    return np.asarray((1 - HEADROOM * foci).clip(min=0), np.float32)
