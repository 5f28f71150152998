"""The intensity scale that the networks work in."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.float32]
Mask = NDArray[np.bool_]
OUTLIER = 4  # Times bright tissue.


def peak(image: Pixels) -> float:
    """The value of bright tissue: the 99.5th percentile, or the maximum of a sparse image."""
    magnitudes = np.abs(image).ravel()
    rank = int(0.995 * (magnitudes.size - 1))
    magnitudes.partition(rank)
    return float(magnitudes[rank] or magnitudes[rank:].max() or 1)


def black_level(image: Pixels) -> float:
    """0, unless the air lies clearly below it, as in a z-scored image: then the lowest value."""
    if image.min() >= 0:
        return 0.0
    rows, columns = (side // 8 for side in image.shape[-2:])
    blocks = image[..., : 8 * rows, : 8 * columns].reshape(-1, rows, 8, columns, 8)
    air = float(np.percentile(blocks.mean((2, 4)), 10))
    noise = float(np.percentile(blocks.std((2, 4)), 10))
    return float(image.min()) if air < -noise - 0.01 * peak(image) else 0.0


def scaled(image: Pixels, by: float) -> Pixels:
    """Outliers are cut off, since the networks have seen none."""
    return np.asarray(image.clip(-OUTLIER * by, OUTLIER * by) / np.float32(by))


def normalised(image: Pixels) -> Pixels:
    """With air at 0 and bright tissue at 1."""
    raised = image - np.float32(black_level(image))
    return scaled(raised, peak(raised))
