"""The branch that reads neighbours and a guide. A slice without any does not pay for it."""

from torch import Tensor, nn


class AlignedBranch(nn.Module):
    def __init__(self, planes: int, channels: int, compare: nn.Module) -> None:
        super().__init__()
        self.first = nn.Conv2d(planes, channels, 4, stride=2, padding=1)
        self.compare = compare
        self.last = nn.Conv2d(channels, channels, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, features: Tensor, planes: Tensor) -> Tensor:
        """Amends the UNet's (B, C, H/2, W/2) by (B, planes, H, W)."""
        change: Tensor = self.last(self.compare(features + self.first(planes)))
        return change.add_(features)
