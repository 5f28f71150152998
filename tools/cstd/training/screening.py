"""Leaves noisy scans out of training. A network learns to keep the noise of its targets."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from cstd.training.prepare import CleanStack
from cstd_denoising.imaging.intensity import normalised
from cstd_denoising.imaging.masks import is_empty
from cstd_denoising.inference.engine import Engine
from cstd_denoising.references.screening import MOST_NOISE

SAMPLED = 5  # Slices of a stack.


def clean_enough(
    stacks: Iterable[CleanStack], engine: Engine, left_out: Callable[[CleanStack, float], None]
) -> Iterator[CleanStack]:
    """`left_out` is told of each of the others, and of its noise as a share of bright tissue."""
    for stack in stacks:
        shown = [image for image in normalised(stack.pixels) if not is_empty(image)]
        sample = shown[len(shown) // (2 * SAMPLED) :: max(len(shown) // SAMPLED, 1)]
        noise = float(np.median([estimate.sigma for estimate in engine.estimate(sample)] or 0))
        if noise > MOST_NOISE:
            left_out(stack, noise)
        else:
            yield stack
