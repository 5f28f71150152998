"""Undoes what changes between repetitions and is not noise: a shift in the plane, and the gain."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from skimage.registration import phase_cross_correlation

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask


def find_shifts(scans: Pixels) -> NDArray[np.float64]:
    """For (repetitions, volumes, slices, H, W): the pixels that lay each slice over the first's.

    A drift of a third of a pixel would count for as much error as a denoiser leaves.
    """
    shifts = np.zeros((*scans.shape[:3], 2))
    for index in np.ndindex(scans.shape[:3]):
        pair = scans[0][index[1:]], scans[index]
        if index[0] and all(map(np.ptp, pair)):
            # Smoothed, or the two noises would be matched to each other as well.
            smooth = (ndimage.gaussian_filter(image / np.abs(image).max(), 1) for image in pair)
            found = phase_cross_correlation(*smooth, upsample_factor=50, normalization=None)
            shifts[index] = found[0]
    return shifts


def shifted(scans: Pixels, shifts: NDArray[np.float64]) -> Pixels:
    """In k-space, since to interpolate would smooth the noise."""
    moved = scans.copy()
    for index in map(tuple, np.argwhere(shifts.any(-1))):
        moved[index] = fft.ifft2(ndimage.fourier_shift(fft.fft2(scans[index]), shifts[index])).real
    return moved


def gains(scans: Pixels, onto: int, tissue: Mask) -> Pixels:
    """What gives each slice the mean tissue intensity of that repetition's."""
    sums = scans.sum((3, 4), np.float64, where=tissue, keepdims=True)
    return np.asarray(np.divide(sums[onto], sums, np.ones_like(sums), where=sums != 0), np.float32)
