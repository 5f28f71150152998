"""The sizes that the one CSTD implementation comes in."""

from dataclasses import dataclass

from cstd_denoising.network.blocks import Block, Gated, Residual


@dataclass(frozen=True)
class Preset:
    block: Block
    widths: tuple[int, int, int, int]
    """The UNet's channels at scales 1, 1/2, 1/4 and 1/8."""
    blocks: tuple[int, int, int, int]
    """Residual blocks at those scales, on each side of the UNet."""
    aligned_blocks: int = 0
    """In the branch for neighbours and a guide, if there is one."""
    textures: tuple[int, int, int] | None = None
    """VGG's channels at scales 1, 1/2 and 1/4, for a decoder that fuses them as the paper's does.

    Without them, references are matched to the pixel and fused in the second pass.
    """


PRESETS = {
    "default": Preset(Gated, widths=(8, 32, 64, 128), blocks=(0, 3, 4, 4), aligned_blocks=3),
    "paper": Preset(
        Residual,
        widths=(64, 128, 256, 256),
        blocks=(1, 1, 1, 1),
        aligned_blocks=2,
        textures=(64, 128, 256),
    ),
}
SECOND_PASS = Preset(Gated, widths=(16, 32, 64, 64), blocks=(0, 2, 2, 1))
