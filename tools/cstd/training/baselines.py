"""The paper's learned peers. They get the same noise estimate as CSTD, and no other image."""

from itertools import pairwise

from torch import Tensor, addcmul, mul, nn, zeros
from torch.nn import functional as F

from cstd_denoising.network.denoiser import CORRECTIONS, Denoiser
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import IMAGE_PLANES, AlignedImages, image_planes
from cstd_denoising.network.unet import Textures


class Baseline(Denoiser):
    def __init__(self, body: nn.Module, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(IMAGE_PLANES, width, 3, padding=1)
        self.body = body
        self.last = nn.Conv2d(width, CORRECTIONS, 3, padding=1, bias=False)
        nn.init.zeros_(self.last.weight)

    def correct(
        self,
        noisy: Tensor,
        noise: Noise,
        textures: Textures | None,
        aligned: AlignedImages | None,
    ) -> Tensor:
        corrections: Tensor = self.last(self.body(self.first(image_planes(noisy, noise))))
        return corrections


def dncnn(width: int = 64, depth: int = 17) -> Baseline:
    """Zhang et al., IEEE TIP 2017."""
    layers: list[nn.Module] = [nn.ReLU()]
    for _ in range(depth - 2):
        layers += [
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        ]
    return Baseline(nn.Sequential(*layers), width)


def nafnet(
    widths: tuple[int, ...] = (16, 32, 64, 128), blocks: tuple[int, ...] = (1, 1, 2, 4)
) -> Baseline:
    """Chen et al., ECCV 2022, with about as many parameters as the default preset."""
    body: nn.Module = _naf_blocks(widths[-1], blocks[-1])
    for (outer, inner), count in reversed(list(zip(pairwise(widths), blocks, strict=False))):
        down = nn.Conv2d(outer, inner, 2, stride=2)
        up = nn.Conv2d(inner, 4 * outer, 1, bias=False)
        stage = Skip(down, body, up, nn.PixelShuffle(2))
        body = nn.Sequential(_naf_blocks(outer, count), stage, _naf_blocks(outer, count))
    return Baseline(body, widths[0])


class Skip(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.layers(x)
        return x + change


class NafBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.mix = nn.Sequential(
            nn.Conv2d(width, 2 * width, 1),
            nn.Conv2d(2 * width, 2 * width, 3, padding=1, groups=2 * width),
        )
        self.attend, self.project = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.expand, self.reduce = nn.Conv2d(width, 2 * width, 1), nn.Conv2d(width, width, 1)
        self.gains = nn.Parameter(zeros(2 * width))

    def forward(self, x: Tensor) -> Tensor:
        beta, gamma = self.gains.view(2, -1, 1, 1).to(x.dtype)
        mixed = _gate(self.mix(self._norm(0, x)))
        x = x + beta * self.project(mixed * self.attend(F.adaptive_avg_pool2d(mixed, 1)))
        fed: Tensor = self.reduce(_gate(self.expand(self._norm(1, x))))
        return addcmul(x, gamma, fed)

    def _norm(self, n: int, x: Tensor) -> Tensor:
        normed: Tensor = self.norms[n](x.permute(0, 2, 3, 1))
        return normed.permute(0, 3, 1, 2)


def _naf_blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(NafBlock(width) for _ in range(count)))


def _gate(x: Tensor) -> Tensor:
    return mul(*x.chunk(2, 1))
