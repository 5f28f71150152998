"""Finds real pairs for the second pass: subjects who were scanned twice with one contrast."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.imaging.masks import tissue
from cstd_denoising.imaging.registration import Volume, register
from cstd_denoising.network.alignment import Placed, laid_over

FEWEST_SLICES = 8
SAME_CONTRAST = 0.7  # The correlation in tissue, once they are registered.
SAME_SCAN = 0.99
PARALLEL = 0.9  # The cosine between their normals.
LEAST_COVER = 0.97  # Of a slice's tissue.


def volume_of(pixels: Pixels, affine: NDArray[np.float64]) -> Volume:
    """For an affine from (column, row, slice)."""
    return Volume(normalised(pixels.astype(np.float32)), affine[:, [2, 1, 0, 3]])


def other_exam(volume: Volume, others: Sequence[Volume]) -> dict[int, Pixels]:
    """By slice number, the most alike of the subject's other volumes as a prior would lie there."""
    found: list[tuple[float, dict[int, Pixels]]] = []
    for other in others:
        normals = [one.affine[:3, 0] / one.voxel[0] for one in (volume, other)]
        thick = min(len(volume.slices), len(other.slices)) >= FEWEST_SLICES
        if thick and abs(np.dot(*normals)) > PARALLEL and (slices := dict(_over(volume, other))):
            ours, theirs = volume.slices[list(slices)], np.stack(list(slices.values()))
            found.append((np.corrcoef(ours[tissue(ours)], theirs[tissue(ours)])[0, 1], slices))
    pairs = [pair for pair in found if SAME_CONTRAST < pair[0] < SAME_SCAN]
    return max(pairs, key=lambda pair: pair[0])[1] if pairs else {}


def _over(volume: Volume, other: Volume) -> Iterator[tuple[int, Pixels]]:
    mapping, slices = torch.tensor(register(volume, other)).float(), torch.tensor(other.slices)
    for n, image in enumerate(volume.slices):
        to_plane = torch.tensor([[0, 0, n], [1, 0, 0], [0, 1, 0], [0, 0, 1.0]])
        overlay = laid_over(torch.tensor(image)[None, None], Placed(slices, mapping[:3] @ to_plane))
        if overlay and overlay.covered[0, 0].numpy()[tissue(image)].mean() > LEAST_COVER:
            yield n, overlay.images[0, 0].numpy()
