"""The encoder-decoder: three stages down, three up, and a last convolution."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from cstd_denoising.network.aligned import AlignedBranch
from cstd_denoising.network.blocks import residuals
from cstd_denoising.network.fusion import Fusion
from cstd_denoising.network.planes import ALIGNED_PLANES
from cstd_denoising.network.presets import Preset

EXCITE_TILE = 128  # In input pixels.


class Textures(NamedTuple):
    transferred: list[Tensor]
    """T at scales 1, 1/2 and 1/4."""
    attention: Tensor
    """S, (B, 1, H/4, W/4)."""


class UNet(nn.Module):
    def __init__(self, outputs: int, preset: Preset) -> None:
        super().__init__()
        widths, blocks, steps = preset.widths, preset.blocks, list(pairwise(preset.widths))
        stage = partial(residuals, block=preset.block)
        self.encoders = nn.ModuleList(map(stage, widths[:3], blocks))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.middle = stage(widths[3], blocks[3])
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 2, stride=2, bias=False) for a, b in steps
        )
        self.fusions = nn.ModuleList(
            Fusion(widths[n], channels, kernel=3, tile=EXCITE_TILE >> n)
            for n, channels in enumerate(preset.textures or ())
        )
        self.decoders = nn.ModuleList(map(stage, widths[:3], blocks))
        self.last = nn.Conv2d(widths[0], outputs, 3, padding=1, bias=False)
        nn.init.zeros_(self.last.weight)
        if preset.aligned_blocks:
            compare = stage(widths[1], preset.aligned_blocks)
            self.aligned = AlignedBranch(ALIGNED_PLANES, widths[1], compare)

    def forward(self, x: Tensor, textures: Textures | None, aligned: Tensor | None) -> Tensor:
        """(B, widths[0], H, W) to (B, outputs, H, W), for H and W that divide by 8.

        Without textures S is 0, so each fusion returns F and is left out.
        """
        skips = []
        for n in (0, 1, 2):
            skips.append(self.encoders[n](x))
            x = self.downs[n](skips[n])
            if n == 0 and aligned is not None:
                x = self.aligned(x, aligned)
        x = self.middle(x)
        for n in (2, 1, 0):
            x = self.ups[n](x).add_(skips[n])
            if textures is not None:
                x = self.fusions[n](x, textures.transferred[n], textures.attention)
            x = self.decoders[n](x)
        output: Tensor = self.last(x)
        return output
