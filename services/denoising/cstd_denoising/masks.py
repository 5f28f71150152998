"""Where in a slice the head is, and where its background was cut out."""

from scipy import ndimage

from cstd_denoising.intensity import Mask, Pixels


def head_mask(image: Pixels) -> Mask:
    """The head and all that it encloses, in a clean slice with bright tissue at 1."""
    mask: Mask = ndimage.binary_fill_holes(
        ndimage.minimum_filter(ndimage.maximum_filter(image > 0.1, 5), 5)
    )
    return mask


def masked(image: Pixels) -> Mask:
    """Where the scanner or a tool has cut the background out: any 5×5 block of zeros."""
    zeros: Mask = image == 0
    if zeros.any():
        zeros = ndimage.maximum_filter(ndimage.minimum_filter(zeros, 5), 5)
    return zeros
