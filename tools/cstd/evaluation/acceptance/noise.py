"""What aligned repetitions say about their own noise. The denoiser has no part in it."""

from dataclasses import dataclass

import numpy as np

from cstd.evaluation.acceptance.regions import air_in, flat_in, smoothed
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

RAYLEIGH = np.sqrt(np.pi / (4 - np.pi))  # The mean of one coil's air over its standard deviation.
FEWEST_IN_AIR = 500
MOST_IN_AIR = 0.7  # Of the tissue's variance. The magnitude of pure noise has about half.


@dataclass(frozen=True)
class Noise:
    variance: Pixels
    """(volumes, slices, H, W): between the repetitions, whatever its cause."""
    level: Pixels
    """(slices, H, W): the standard deviation of the thermal noise alone."""
    misfit: float
    """The share of the variance in tissue that is motion, flow or a change of contrast."""
    floor: float
    """The most that the magnitude floor can be, in units of `level`."""
    floor_is_measured: bool

    @classmethod
    def of(cls, aligned: Pixels, unshifted: Pixels, tissue: Mask) -> "Noise":
        """For (repetitions, volumes, slices, H, W). A shift would ring into a masked background."""
        mean, variance = aligned.mean(0), aligned.var(0, ddof=1)
        image = mean.mean(0)
        flat = flat_in(image, tissue)
        # Thermal noise is fine-grained and as strong in even tissue as at an edge; the rest is not.
        fine = (aligned - smoothed(aligned, 4)).var(0, ddof=1)
        thermal = fine[:, flat].mean(1) / variance[:, tissue].mean(1).clip(min=1e-30)
        typical = float(np.median(fine[:, flat].mean(1)))
        weight = smoothed(flat.astype(np.float32), 8)
        local = (np.median(smoothed(fine * flat, 8), 0) + 0.02 * typical) / (weight + 0.02)

        measured = _air_ratio(unshifted, air_in(image), typical)
        # With L coils, air's ratio is about √(4L − 1), and the floor under tissue √(2L − 1)·σ.
        floor = np.sqrt(max((RAYLEIGH if measured is None else measured) ** 2 - 1, 0) / 2)
        # Near the floor a magnitude varies less than σ does.
        nearness = min(2 * floor**2 * typical / float(np.median(mean[:, tissue])) ** 2, 1)
        floor /= np.sqrt((1 + np.sqrt(1 - nearness)) / 2)
        misfit = float(np.clip(1 - thermal.mean(), 0, 0.99))
        return cls(variance, np.sqrt(local), misfit, float(floor), measured is not None)


def _air_ratio(scans: Pixels, air: Mask, tissue_variance: float) -> float | None:
    """The mean of air over its standard deviation; None where there is no plain air."""
    if np.mean(scans < 0) > 0.01:  # The real part of an image has no floor.
        return 0
    mean, variance = smoothed(scans.mean(0), 3), smoothed(scans.var(0, ddof=1), 3)
    plain = air & (smoothed((scans == 0).mean(0, np.float32), 3) < 0.3) & (variance > 0)
    if plain.sum() < FEWEST_IN_AIR or np.median(variance[plain]) > MOST_IN_AIR * tissue_variance:
        return None
    return float(np.median(mean[plain] / np.sqrt(variance[plain])))
