"""Where in a scan each measure is taken. Images are (slices, H, W), and masks work in the plane."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

IN_PLANE = np.ones((1, 3, 3), bool)
FEWEST_PIXELS = 100  # Of tissue in a slice. Fewer give no shift and no gain.
EDGE_SHARE, FLAT_SHARE = 0.05, 0.25
CLIPPED_SHARE = 0.001  # This many pixels at the highest value are no coincidence.


def smoothed(image: Pixels, pixels: float) -> Pixels:
    return np.asarray(ndimage.gaussian_filter(image, pixels, axes=(-2, -1)))


def body_in(image: Pixels) -> Mask:
    """By a threshold that follows the air's level, which heavy noise raises."""
    smooth = smoothed(image, 1.5)
    body: Mask = smooth > (np.percentile(smooth, 2) + threshold_otsu(smooth.ravel())) / 2
    return body


def tissue_in(image: Pixels, clipped: Mask) -> Mask:
    tissue: Mask = ndimage.binary_erosion(body_in(image), IN_PLANE, 2) & ~clipped
    tissue[tissue.sum((1, 2)) < FEWEST_PIXELS] = False
    if not tissue.any():
        raise FileCode.EMPTY.error("The repetitions show no object, or one too small to measure.")
    return tissue


def air_in(image: Pixels) -> Mask:
    body = ndimage.binary_fill_holes(body_in(image), IN_PLANE)
    return np.asarray(~ndimage.binary_dilation(body, IN_PLANE, 4))


def clipped_in(scans: Pixels) -> Mask:
    """Where an export cut off the bright values of (repetitions, volumes, slices, H, W)."""
    top = scans.max()
    if np.mean(scans == top) < CLIPPED_SHARE:
        return np.zeros(scans.shape[2:], bool)
    return np.asarray((smoothed(scans.mean(0), 1) > 0.85 * top).any(0))


def edges_in(image: Pixels, clipped: Mask) -> Mask:
    """The steepest part of the object, with its outline: a plain phantom has no other edge."""
    near = ndimage.binary_dilation(body_in(image), IN_PLANE) & ~clipped
    near[:, [0, 1, -2, -1]] = near[:, :, [0, 1, -2, -1]] = False  # A shift wraps around.
    slope = _slope(image)
    return np.asarray(near & (slope >= np.quantile(slope[near], 1 - EDGE_SHARE)))


def flat_in(image: Pixels, tissue: Mask) -> Mask:
    """The part of the tissue in which motion changes the least."""
    slope = smoothed(_slope(image), 1.5)
    return np.asarray(tissue & (slope <= np.quantile(slope[tissue], FLAT_SHARE)))


def _slope(image: Pixels) -> Pixels:
    return np.asarray(np.hypot(*np.gradient(smoothed(image, 1), axis=(1, 2))))
