"""The intensity scale that the networks work in: air at 0, and bright tissue at 1."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.imaging.masks import Mask, cut_out

Pixels = NDArray[np.float32]
OUTLIER = 4  # Times bright tissue.
BLOCK = 8


class Scale(NamedTuple):
    black: float
    """The value of no signal. It is 0 unless the image was shifted, as by z-scoring."""
    peak: float
    """How far bright tissue lies above that."""

    @classmethod
    def of(cls, image: Pixels) -> "Scale":
        if image.min() >= 0:
            return cls(0.0, peak(image))
        outside = _outside(image)
        black = _black_level(image, outside)
        return cls(black, peak(np.where(outside, 0, image - np.float32(black))))

    def applied(self, image: Pixels) -> Pixels:
        """Outliers are cut off, since the networks have seen none."""
        if self.black:
            image = np.where(_outside(image), 0, image - np.float32(self.black))
        most = OUTLIER * self.peak
        return np.asarray(image.clip(-most, most) / np.float32(self.peak))


def normalised(image: Pixels) -> Pixels:
    return Scale.of(image).applied(image)


def peak(image: Pixels) -> float:
    """The value of bright tissue: the 99.5th percentile, or the maximum of a sparse image."""
    magnitudes = np.abs(image).ravel()
    rank = int(0.995 * (magnitudes.size - 1))
    magnitudes.partition(rank)
    return float(magnitudes[rank] or magnitudes[rank:].max() or 1)


def _outside(image: Pixels) -> Mask:
    """For a slice or a stack of them."""
    slices = image.reshape(-1, *image.shape[-2:])
    return np.reshape([cut_out(one) for one in slices], image.shape)


def _black_level(image: Pixels, outside: Mask) -> float:
    """0 if what is negative is only noise around it. Otherwise, the lowest value."""
    if outside.all():
        return float(image.min())
    low, high = float(image[~outside].min()), float(image[~outside].max())
    whole = ~_blocks(outside).any(1)
    blocks = _blocks(image)[whole] if whole.any() else image[~outside][None]
    dark, noise = np.percentile([blocks.mean(1), blocks.std(1)], 10, axis=1)
    shifted = dark < -noise / 2 - 0.01 * high or image.min() < low
    # A background far below all tissue is a filler, such as -1000, and not the image's zero.
    return max(float(image.min()), 2 * low - high) if shifted else 0.0


def _blocks(image: NDArray[np.generic]) -> Pixels:
    rows, columns = (side // BLOCK for side in image.shape[-2:])
    tiles = image[..., : BLOCK * rows, : BLOCK * columns].reshape(-1, BLOCK, columns, BLOCK)
    return np.asarray(tiles.swapaxes(1, 2).reshape(-1, BLOCK**2), np.float32)
