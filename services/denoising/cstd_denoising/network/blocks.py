"""The residual blocks that the networks are built of."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

Block = Callable[[int], nn.Module]
EPSILON = 1e-5


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x).relu_())
        return change.add_(x)


class Gated(nn.Module):
    """What a position holds scales what it reads around it: a filter that adapts to the image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.around = nn.Conv2d(channels, channels, 3, padding=1)
        self.gate = nn.Conv2d(channels, channels, 1)
        self.mix = nn.Conv2d(channels, channels, 1, bias=False)
        nn.init.zeros_(self.mix.weight)

    def forward(self, x: Tensor) -> Tensor:
        normed = F.rms_norm(x.permute(0, 2, 3, 1), x.shape[1:2], eps=EPSILON).permute(0, 3, 1, 2)
        change: Tensor = self.mix(self.around(normed) * self.gate(normed))
        return change.add_(x)


def residuals(channels: int, count: int, block: Block = Residual) -> nn.Sequential:
    return nn.Sequential(*(block(channels) for _ in range(count)))
