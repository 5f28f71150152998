"""Which slices are fit to be references."""

import numpy as np
import scipy

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import is_empty
from cstd_denoising.inference.estimates import Estimate

MOST_NOISE = 0.035  # Of bright tissue.
LEAST_LETTERING = 30  # Pixels: about two small letters.


def unfit(image: Pixels, noise: Estimate) -> str | None:
    """The reason against a normalised slice, if there is one."""
    if is_empty(image):
        return "empty"
    if noise.sigma > MOST_NOISE * noise.scale.peak:
        return "noisy"
    return "annotated" if _lettered(image) else None


def _lettered(image: Pixels) -> bool:
    """Burned-in text is thin strokes of one bright value on dark; anatomy's values all differ."""
    strokes = (image > 0.4) & (scipy.ndimage.grey_opening(image, 7) < 0.5 * image)
    strokes &= scipy.ndimage.minimum_filter(image, 3) < 0.4 * image
    if strokes.sum() < LEAST_LETTERING:
        return False
    values, counts = np.unique(image[strokes], return_counts=True)
    # An export that was clipped has one bright value too, but mostly inside bright regions.
    same = (image == values[counts.argmax()]).sum()
    return bool(
        counts.max() >= max(LEAST_LETTERING, 0.5 * same, 8 * np.median(counts) * (len(counts) > 9))
    )
