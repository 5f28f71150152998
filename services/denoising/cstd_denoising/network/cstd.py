"""Cross-Subject Transformer Denoising (Huang et al., ISMRM 2023)."""

from torch import Tensor, nn

from cstd_denoising.network.denoiser import CORRECTIONS, Denoiser, References
from cstd_denoising.network.extractor import SlimExtractor, VggExtractor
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
from cstd_denoising.network.unet import Textures, UNet


class Cstd(Denoiser):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.patch, self.stride = preset.patch, preset.stride
        self.extractor = (VggExtractor if preset.vgg else SlimExtractor)(preset.textures)
        self.first = nn.Conv2d(IMAGE_PLANES, preset.widths[0], 3, padding=1)
        self.first_aligned = nn.Conv2d(ALIGNED_PLANES, preset.widths[0], 3, padding=1, bias=False)
        self.unet = UNet(CORRECTIONS, preset)

    def correct(
        self,
        noisy: Tensor,
        noise: Noise,
        references: References | None,
        aligned: AlignedImages | None,
    ) -> Tensor:
        features = self.first(image_planes(noisy, noise))
        planes = None if aligned is None else aligned_planes(noisy, noise, aligned)
        if planes is not None:
            features += self.first_aligned(planes)
        textures = None if references is None else self.textures(noisy, references)
        corrections: Tensor = self.unet(features, textures, planes)
        return corrections

    def textures(self, noisy: Tensor, references: References) -> Textures:
        """Q = TE(X), K = TE(Ref + Δ), V = TE(Ref); T is V where K is most like Q."""
        layout = references.clean.shape[:2]
        query = self.extractor(noisy)[-1]
        keys = self.extractor(references.noisy.flatten(0, 1))[-1].unflatten(0, layout)
        values = [v.unflatten(0, layout) for v in self.extractor(references.clean.flatten(0, 1))]
        index, attention = match(query, keys, self.patch, self.stride)
        return Textures(transfer(values, index), attention)
