"""The interface that CSTD and its baselines share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cstd_denoising.network.noise import Noise, NoiseEstimator
from cstd_denoising.network.planes import AlignedImages

MULTIPLE = 8  # Sides must divide by this: the UNet halves them three times.
CORRECTIONS = 2


class References(NamedTuple):
    clean: Tensor
    """Ref, (B, R, 1, H', W'); its size need not be the input's."""
    noisy: Tensor
    """Ref + Δ."""

    @classmethod
    def like(cls, clean: Tensor, noise: Noise, seed: int) -> "References":
        """Gives Ref the input's noise level and floor. Δ depends on the seed and size alone."""
        level = noise.level.mean((2, 3), keepdim=True)[..., None]
        delta = torch.randn(clean.shape[1:], generator=torch.Generator().manual_seed(seed))
        return cls(clean, clean.hypot(noise.floor[..., None] * level) + level * delta.to(clean))


class Denoiser(nn.Module):
    """A noise estimator and a network that it steers. Images have bright tissue at about 1."""

    def __init__(self) -> None:
        super().__init__()
        self.estimator = NoiseEstimator()

    def forward(
        self,
        noisy: Tensor,
        noise: Noise,
        references: References | None = None,
        aligned: AlignedImages | None = None,
    ) -> Tensor:
        """(B, 1, H, W) to the same."""
        corrections = self.correct(noisy, noise, references, aligned).float()
        # In units of the noise, so that an image without any comes back as it is.
        return noisy + noise.level * (corrections[:, :1] + noise.floor * corrections[:, 1:])

    def correct(
        self,
        noisy: Tensor,
        noise: Noise,
        references: References | None,
        aligned: AlignedImages | None,
    ) -> Tensor:
        """(B, CORRECTIONS, H, W): one plane against the noise, one against its floor."""
        raise NotImplementedError
