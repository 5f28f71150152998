"""The branch that reads the patient's own images. A slice without any does not pay for it."""

from torch import Tensor, nn


class OwnBranch(nn.Module):
    def __init__(self, planes: int, channels: int, compare: nn.Module) -> None:
        super().__init__()
        self.first = nn.Conv2d(planes, channels, 4, stride=2, padding=1)
        self.compare = compare
        self.last = nn.Conv2d(channels, channels, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, features: Tensor, planes: Tensor) -> Tensor:
        """Amends the UNet's (B, C, H/2, W/2) by (B, planes, H, W), where those are not all 0."""
        # One pixel tells, since an image that is there has an even plane.
        some = planes[:, :, 0, 0].any(1).nonzero()[:, 0]
        if len(some) == len(planes):
            return features + self._change(features, planes)
        if len(some):
            features[some] += self._change(features[some], planes[some])
        return features

    def _change(self, features: Tensor, planes: Tensor) -> Tensor:
        change: Tensor = self.last(self.compare(features + self.first(planes)))
        return change
