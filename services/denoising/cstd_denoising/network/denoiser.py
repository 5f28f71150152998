"""The interface that CSTD and its baselines share."""

from torch import Tensor, nn

from cstd_denoising.network.noise import Noise, NoiseEstimator
from cstd_denoising.network.planes import AlignedImages
from cstd_denoising.network.unet import Textures

MULTIPLE = 8  # Sides must divide by this: the UNet halves them three times.
CORRECTIONS = 2


class Denoiser(nn.Module):
    """A noise estimator and a network that it steers. Images have bright tissue at about 1."""

    def __init__(self) -> None:
        super().__init__()
        self.estimator = NoiseEstimator()

    def forward(
        self,
        noisy: Tensor,
        noise: Noise,
        textures: Textures | None = None,
        aligned: AlignedImages | None = None,
    ) -> Tensor:
        """(B, 1, H, W) to the same."""
        corrections = self.correct(noisy, noise, textures, aligned).float()
        # In units of the noise, so that an image without any comes back as it is.
        return noisy + noise.level * (corrections[:, :1] + noise.floor * corrections[:, 1:])

    def correct(
        self,
        noisy: Tensor,
        noise: Noise,
        textures: Textures | None,
        aligned: AlignedImages | None,
    ) -> Tensor:
        """(B, CORRECTIONS, H, W): one plane against the noise, one against its floor."""
        raise NotImplementedError
