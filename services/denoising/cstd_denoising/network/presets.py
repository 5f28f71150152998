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
    aligned_blocks: int
    """In the branch for the patient's own images."""
    textures: tuple[int, int, int]
    """The extractor's channels at scales 1, 1/2 and 1/4."""
    vgg: bool
    """Whether the extractor has VGG's layers, or one convolution a scale."""
    patch: int
    """The side of the quarter-scale patches that are compared."""
    stride: int
    """Between the reference's positions in the first round of matching: 1 or 2."""
    fusion_kernel: int


PRESETS = {
    "default": Preset(
        block=Gated,
        widths=(8, 32, 64, 128),
        blocks=(0, 3, 4, 4),
        aligned_blocks=3,
        textures=(4, 16, 32),
        vgg=False,
        patch=1,
        stride=2,
        fusion_kernel=1,
    ),
    "paper": Preset(
        block=Residual,
        widths=(64, 128, 256, 256),
        blocks=(1, 1, 1, 1),
        aligned_blocks=2,
        textures=(64, 128, 256),
        vgg=True,
        patch=3,
        stride=1,
        fusion_kernel=3,
    ),
}
