"""Targeted image denoising (Luo, Chan and Nguyen, ICASSP 2014)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.imaging.intensity import Pixels

PATCH, STEP, DATABASE_STEP, NEAREST = 8, 4, 2, 40
QUERIES_AT_ONCE = 256


def tid(noisy: Pixels, database: Sequence[Pixels], sigma: float) -> Pixels:
    """Each patch is filtered in the basis of its nearest clean patches.

    With their weighted second moment U S Uᵀ, the filter is U S/(S + σ²) Uᵀ. A second pass finds
    the patches again, from the first estimate.
    """
    rows, columns = noisy.shape
    image = F.pad(torch.from_numpy(noisy)[None], (0, -columns % STEP, 0, -rows % STEP), "replicate")
    clean = torch.cat([_patches(torch.from_numpy(d)[None], DATABASE_STEP) for d in database])
    clean = torch.cat([clean[clean.amax(1) > 0.1], clean[::50]])  # Air needs few examples.
    patches, estimate = _patches(image, STEP), image
    for _ in range(2):
        blocks = zip(
            patches.split(QUERIES_AT_ONCE),
            _patches(estimate, STEP).split(QUERIES_AT_ONCE),
            strict=True,
        )
        filtered = torch.cat([_filter(block, guess, clean, sigma) for block, guess in blocks])
        total, count = (
            F.fold(values.T, image.shape[1:], PATCH, stride=STEP)
            for values in (filtered, torch.ones_like(filtered))
        )
        estimate = total / count
    return np.asarray(estimate[0, :rows, :columns])


def _patches(image: Tensor, step: int) -> Tensor:
    return F.unfold(image, PATCH, stride=step).T


def _filter(patches: Tensor, guesses: Tensor, clean: Tensor, sigma: float) -> Tensor:
    squares = torch.addmm(clean.square().sum(1), guesses, clean.T, alpha=-2)
    distances, nearest = squares.topk(NEAREST, largest=False)
    weights = (-distances / (PATCH * sigma) ** 2).softmax(1)
    weighted = clean[nearest] * weights[..., None].sqrt()
    # Through the small Gram matrix: Pᵀ (P Pᵀ + σ²)⁻¹ P is the same filter.
    gram = weighted @ weighted.mT + sigma**2 * torch.eye(NEAREST)
    filtered: Tensor = weighted.mT @ torch.linalg.solve(gram, weighted @ patches[..., None])
    return filtered[..., 0]
