"""The fusion at each decoder stage: SE(Conv(Concat(F, T)) * S) + F."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SqueezeExcite(nn.Module):
    """Channel attention by tiles (Vosco et al. 2021), so that a crop and a whole slice agree."""

    def __init__(self, channels: int, tile: int) -> None:
        super().__init__()
        self.tile = tile
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to the same."""
        rows, columns = (math.ceil(side / self.tile) for side in x.shape[2:])
        gate = self.gate(F.adaptive_avg_pool2d(x, (rows, columns)))
        # Whole rows are copied and multiplied far faster than single positions.
        bands = F.interpolate(gate, (rows, x.shape[3])).permute(0, 2, 3, 1).contiguous()
        band = torch.arange(x.shape[2], device=x.device) * rows // x.shape[2]
        return x * bands.index_select(1, band).permute(0, 3, 1, 2)


class Fusion(nn.Module):
    def __init__(self, channels: int, textures: int, kernel: int, tile: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            channels + textures, channels, kernel, padding=kernel // 2, bias=False
        )
        self.excite = SqueezeExcite(channels, tile)
        nn.init.zeros_(self.conv.weight)

    def forward(self, features: Tensor, texture: Tensor, attention: Tensor) -> Tensor:
        """F (B, C, H, W), T (B, C', H, W) and S (B, 1, h, w) to (B, C, H, W)."""
        mixed = self.conv(torch.cat([features, texture], 1))
        # With channels last, what one value of S scales in a row lies together in memory.
        batch, _, rows, columns = attention.shape
        runs = mixed.permute(0, 2, 3, 1).reshape(batch, rows, mixed.shape[2] // rows, columns, -1)
        weighted = runs * attention.view(batch, rows, 1, columns, 1).to(runs.dtype)
        fused: Tensor = self.excite(weighted.view(batch, *mixed.shape[2:], -1).permute(0, 3, 1, 2))
        return fused.add_(features)
