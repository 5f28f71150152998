"""Cross-Subject Transformer Denoising (Huang et al., ISMRM 2023)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cstd_denoising.network.denoiser import CORRECTIONS, Denoiser
from cstd_denoising.network.extractor import VggExtractor
from cstd_denoising.network.matcher import match, transfer
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import (
    ALIGNED_PLANES,
    IMAGE_PLANES,
    AlignedImages,
    aligned_planes,
    image_planes,
)
from cstd_denoising.network.presets import Preset
from cstd_denoising.network.second_pass import SecondPass
from cstd_denoising.network.unet import Textures, UNet

PATCH = 3  # The side of the quarter-scale patches that the paper compares.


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


class Cstd(Denoiser):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.extractor = VggExtractor(preset.textures) if preset.textures else None
        self.first = nn.Conv2d(IMAGE_PLANES, preset.widths[0], 3, padding=1)
        self.first_aligned = nn.Conv2d(ALIGNED_PLANES, preset.widths[0], 3, padding=1, bias=False)
        self.unet = UNet(CORRECTIONS, preset)
        self.second_pass = SecondPass()

    def correct(
        self, noisy: Tensor, noise: Noise, textures: Textures | None, aligned: AlignedImages | None
    ) -> Tensor:
        features = self.first(image_planes(noisy, noise))
        planes = None if aligned is None else aligned_planes(noisy, noise, aligned)
        if planes is not None:
            features += self.first_aligned(planes)
        corrections: Tensor = self.unet(features, textures, planes)
        return corrections

    def textures(self, noisy: Tensor, references: References) -> Textures:
        """The paper's Q = TE(X), K = TE(Ref + Δ), V = TE(Ref); T is V where K is most like Q."""
        assert self.extractor is not None
        layout = references.clean.shape[:2]
        query = self.extractor(noisy)[-1]
        keys = self.extractor(references.noisy.flatten(0, 1))[-1].unflatten(0, layout)
        values = [v.unflatten(0, layout) for v in self.extractor(references.clean.flatten(0, 1))]
        index, attention = match(query, keys, PATCH)
        return Textures(transfer(values, index), attention)
