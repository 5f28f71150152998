"""Scores inside the head, for images with bright tissue at 1."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from skimage.metrics import structural_similarity

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask


class Interval(NamedTuple):
    mean: float
    half_width: float
    """Of the 95% interval over subjects; NaN for one subject."""


def psnr(image: Pixels, truth: Pixels, head: Mask) -> float:
    return float(-10 * np.log10(np.mean((image - truth)[head] ** 2, dtype=np.float64) + 1e-12))


def ssim(image: Pixels, truth: Pixels, head: Mask) -> float:
    _, local = structural_similarity(truth, image, data_range=1.0, full=True)
    return float(local[head].mean())


def over_subjects(scores: Mapping[str, Sequence[float]]) -> Interval:
    """Slices of one subject are not independent, so each subject counts once."""
    means = [np.mean(values) for values in scores.values()]
    if len(means) < 2:
        return Interval(float(means[0]), float("nan"))
    return Interval(
        float(np.mean(means)), float(stats.t.ppf(0.975, len(means) - 1) * stats.sem(means))
    )
