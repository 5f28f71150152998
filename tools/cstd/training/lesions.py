"""Painted lesions. Trained on healthy brains alone, a network learns to erase real ones."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.intensity import Pixels


def paint_lesions(
    images: Pixels,
    tissue: NDArray[np.bool_],
    visibility: Callable[[], NDArray[np.float64]],
    rng: np.random.Generator,
) -> Pixels:
    """Paints a few into (N, H, W) in place, and returns their evidence, (H, W).

    Evidence over the noise level is how many standard errors a lesion stands out by.
    `visibility` draws, for one lesion, its share of contrast in each of the N images.
    """
    evidence = np.zeros(images.shape[1:], np.float32)
    places = np.flatnonzero(tissue)
    for place in rng.choice(places, rng.integers(2, tissue.size // 800)) if places.size else ():
        radius = rng.uniform(1.2, 4) if rng.random() < 0.9 else rng.uniform(4, 12)
        row, column = divmod(int(place), tissue.shape[1])
        reach = int(2 * radius) + 2
        box = np.s_[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
        y, x = (np.arange(side)[part] for side, part in zip(tissue.shape, box, strict=True))
        offset = (y[:, None] - row + 1j * (x - column)) * np.exp(1j * rng.uniform(0, np.pi))
        stretch, lobes = np.exp(rng.normal(0, 0.2)), rng.normal(0, 0.06)
        distance = np.hypot(offset.real * stretch, offset.imag / stretch)
        outline = radius * (1 + lobes * np.cos(3 * np.angle(offset)))
        shape = ((outline - distance) / rng.uniform(0.1, 1.2) ** 2 + 0.5).clip(0, 1)
        contrast = rng.uniform(0.08, 0.4) * (1 if rng.random() < 0.7 else -0.7)
        images[:, *box] += (contrast * visibility()[:, None, None] * shape).astype(np.float32)
        evidence[box] = np.maximum(evidence[box], shape * abs(contrast) * radius * np.sqrt(np.pi))
    images.clip(min=0, out=images)
    return evidence
