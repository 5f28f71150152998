"""Painted lesions. Trained on healthy anatomy alone, a network learns to erase real ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from cstd.simulation.sampler import Sampler

COUNT = 16  # For each example, of which some are left out.
USUAL_SIGMA = 0.07


class Lesions(NamedTuple):
    shapes: Tensor
    """(B, COUNT, H, W), from 0 outside a lesion to 1 inside."""
    contrast: Tensor
    """(B, COUNT, 1, 1), which is 0 for one that is left out."""
    radius: Tensor

    def painted(self, strengths: Tensor) -> Tensor:
        """(B, C, H, W), for each lesion's strength in each of C images, (B, COUNT, C, 1)."""
        return torch.einsum("bnc,bnhw->bchw", strengths[..., 0], self.shapes)

    def near_the_noise(self, sigma: Tensor, sampler: Sampler) -> "Lesions":
        """A quiet scan shows fainter lesions, so there most are made as much fainter."""
        fainter = (sigma / USUAL_SIGMA).clamp(max=1).where(sampler.chance(0.75, COUNT), 1)
        return self._replace(contrast=self.contrast * fainter)

    def detectable(self, sigma: Tensor) -> Tensor:
        """(B, COUNT, 1, 1): 0 for a lesion that this noise hides, and 1 for one that is plain."""
        standard_errors: Tensor = self.contrast.abs() * self.radius * torch.pi**0.5 / sigma
        return (standard_errors / 3 - 1.3).clamp(0, 1)


def draw_lesions(tissue: Tensor, share: float, sampler: Sampler) -> Lesions:
    """Ellipses in the (B, 1, H, W) tissue of this share of the examples."""
    height, width = tissue.shape[2:]
    places = tissue.flatten(1).cumsum(1)
    ranks = sampler.uniform(count=COUNT).flatten(1) * places[:, -1:]
    centres = torch.searchsorted(places, ranks.long(), right=True)[..., None, None]
    y = torch.arange(height, device=tissue.device)[:, None] - centres // width
    x = torch.arange(width, device=tissue.device) - centres % width
    angle, stretch = sampler.uniform(0, torch.pi, COUNT), sampler.normal(0.2, COUNT).exp()
    along = y * angle.cos() * stretch + x * angle.sin() * stretch
    across = x * angle.cos() / stretch - y * angle.sin() / stretch
    small, large = sampler.uniform(1.2, 4, COUNT), sampler.uniform(4, 12, COUNT)
    radius = small.where(sampler.chance(0.9, COUNT), large)
    distance = along.square_().addcmul_(across, across).sqrt_()
    softness = sampler.uniform(0.1, 1.2, COUNT).square()
    shapes = distance.sub_(radius + softness / 2).div_(-softness).clamp_(0, 1)

    present = sampler.chance(share) & (sampler.uniform(count=COUNT) < sampler.uniform(0.3, 1))
    sign = torch.where(sampler.chance(0.7, COUNT), 1, -0.7)
    return Lesions(shapes, present * sign * sampler.uniform(0.08, 0.4, COUNT), radius)
