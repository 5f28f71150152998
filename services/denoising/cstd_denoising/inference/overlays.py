"""The second pass on one slice, where its prior or a reference shows the same anatomy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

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


def best_match(
    network: SecondPass,
    noisy: Tensor,
    first: Tensor,
    noise: Noise,
    prior: Prior | None,
    references: Sequence[Pixels],
) -> Matched | None:
    """For (1, 1, H, W). A prior that matches at all comes before any reference."""

    def by_texture(images: Sequence[Pixels] | Pixels, least: float) -> Iterator[Placed | None]:
        for image in images:
            yield placed(network.extractor, first, torch.tensor(image).to(first)[None, None], least)

    def by_registration(prior: Prior) -> Iterator[Placed | None]:
        slices, mapping = (torch.as_tensor(x).to(first) for x in (prior.slices, prior.mapping))
        yield Placed(slices, mapping, prior.step)

    candidates = {False: by_texture(references, REFERENCE_AGREEMENT)}
    if prior:
        registered = prior.mapping is not None
        candidates[True] = (
            by_registration(prior) if registered else by_texture(prior.slices, PRIOR_AGREEMENT)
        )
    for is_prior, others in reversed(candidates.items()):
        overlays = filter(None, (laid_over(first, other) for other in others if other))
        matches = [Matched(o, compare(noisy, first, noise, o), is_prior) for o in overlays]
        matches = [m for m in matches if not shares_noise(noisy, first, m.comparison.fitted)]
        if matches:
            return max(matches, key=lambda match: float(match.comparison.attention.mean()))
    return None
