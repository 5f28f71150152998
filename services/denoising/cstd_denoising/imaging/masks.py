"""Where in a slice the body is, and where its background was cut out."""

import numpy as np
import scipy
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
TISSUE = 0.15  # Of bright tissue.
LEAST_TISSUE = 0.04  # The share of a slice that tissue must cover, or it counts as empty.
BLOCK = 5


def tissue(image: NDArray[np.float32]) -> Mask:
    """In a clean or denoised image with bright tissue at 1."""
    return image > TISSUE


def is_empty(image: NDArray[np.float32]) -> bool:
    return bool(tissue(image).mean() < LEAST_TISSUE or np.ptp(image) == 0)


def body_mask(image: NDArray[np.float32]) -> Mask:
    """The body and all that it encloses, in a clean slice with bright tissue at 1."""
    mask: Mask = scipy.ndimage.binary_fill_holes(
        scipy.ndimage.minimum_filter(scipy.ndimage.maximum_filter(image > 0.1, BLOCK), BLOCK)
    )
    return mask


def cut_out(image: NDArray[np.float32]) -> Mask:
    """Where the scanner or a tool has put one value in place of the background.

    That value is 0 or, if the image was z-scored afterwards, its lowest. It must fill a block of
    5×5 pixels. In an image with negative values it can lie amid the tissue's, so there all of its
    pixels count, those of narrow gaps too.
    """
    lowest = min(float(image.min()), 0)
    for fill in dict.fromkeys((0, lowest)):
        filled: Mask = image == fill
        if np.count_nonzero(filled) >= BLOCK**2 and (blocks := _eroded(filled)).any():
            return filled if lowest < 0 else ~_eroded(~blocks)
    return np.zeros(image.shape, bool)


def _eroded(mask: Mask) -> Mask:
    """By a square of BLOCK pixels. Shifted views take a tenth of the time of SciPy's filter."""
    rows, columns = mask.shape
    padded = np.pad(mask, BLOCK // 2, "edge")
    down = np.logical_and.reduce([padded[n : n + rows] for n in range(BLOCK)])
    return np.asarray(np.logical_and.reduce([down[:, n : n + columns] for n in range(BLOCK)]))
