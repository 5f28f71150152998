"""The second pass on each slice whose prior or reference shows the same anatomy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.batches import Prior
from cstd_denoising.network.alignment import Placed, laid_over, placed, shares_noise
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.second_pass import Comparison, Overlay, SecondPass, compare

# The share of textures that must agree on one motion before a closer look is taken. Another
# subject's slice seldom reaches the first, which keeps a library cheap.
REFERENCE_AGREEMENT, PRIOR_AGREEMENT = 0.28, 0.1


class Matched(NamedTuple):
    overlay: Overlay
    comparison: Comparison
    is_prior: bool


def best_matches(
    network: SecondPass,
    noisy: Tensor,
    first: Tensor,
    noise: Noise,
    priors: Sequence[Prior | None],
    references: Sequence[Sequence[Pixels]],
) -> Iterator[tuple[int, Matched]]:
    """Of the (B, 1, H, W) slices, each one that has a match. A prior comes before any reference."""
    unplaced = [prior.slices if prior and prior.mapping is None else () for prior in priors]
    own = _by_texture(network.extractor, first, unplaced, PRIOR_AGREEMENT)
    others = _by_texture(network.extractor, first, references, REFERENCE_AGREEMENT)
    for n, prior in enumerate(priors):
        if prior and prior.mapping is not None:
            slices, mapping = (torch.as_tensor(x).to(first) for x in (prior.slices, prior.mapping))
            own[n].append(Placed(slices, mapping, prior.step))
        if own[n] or others[n]:
            one = noisy[n, None], first[n, None], noise.of_slice(n)
            match = _best(*one, own[n], is_prior=True) or _best(*one, others[n], is_prior=False)
            if match:
                yield n, match


def _by_texture(
    extractor: nn.Module, first: Tensor, images: Sequence[Sequence[Pixels] | Pixels], least: float
) -> list[list[Placed]]:
    """For each slice, those of its images that can be placed. All of one size are tried at once."""
    by_size = defaultdict(list)
    for n, its in enumerate(images):
        for image in its:
            by_size[image.shape].append((n, image))
    found: list[list[Placed]] = [[] for _ in images]
    for pairs in by_size.values():
        numbers, alike = zip(*pairs, strict=True)
        theirs = torch.from_numpy(np.stack(alike)).to(first)[:, None]
        for n, one in zip(
            numbers, placed(extractor, first[list(numbers)], theirs, least), strict=True
        ):
            found[n] += [one] if one else []
    return found


def _best(
    noisy: Tensor, first: Tensor, noise: Noise, others: Sequence[Placed], *, is_prior: bool
) -> Matched | None:
    overlays = filter(None, (laid_over(first, other) for other in others))
    matches = [Matched(o, compare(noisy, first, noise, o), is_prior) for o in overlays]
    matches = [m for m in matches if not shares_noise(noisy, first, m.comparison.fitted)]
    return max(matches, key=lambda match: float(match.comparison.attention.mean()), default=None)
