"""The noise estimate: what a whole slice tells about its own noise."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cstd_denoising.network.blocks import residuals

CELL = 8  # Pixels a side that are summarised together.
RICIAN_FLOOR = 2**0.5  # Of one coil: the least that a magnitude image has.


class Noise(NamedTuple):
    level: Tensor
    """(B, 1, H, W): the standard deviation in one real channel, which bright tissue shows."""
    floor: Tensor
    """(B, 1, 1, 1): the RMS of air over the level. √(2·coils) for magnitudes, 0 if Gaussian."""
    correlation: Tensor
    """(B, 2, 1, 1): between a pixel's noise and that of the next row, and the next column."""

    @property
    def widening(self) -> Tensor:
        """(B, 1, 1, 1): of a region's standard error, as correlated values count for fewer."""
        return (1 + 2 * self.correlation).prod(1, keepdim=True).sqrt()

    def of_slice(self, n: int) -> "Noise":
        return Noise(*(part[n, None] for part in self))

    def resized(self, size: Sequence[int]) -> "Noise":
        level = F.interpolate((self.level + 1e-12).log(), tuple(size), mode="bilinear").exp()
        return self._replace(level=level)

    def mean_magnitude(self, signal: Tensor) -> Tensor:
        """About what the noisy image of this signal shows on average, lifted by the floor."""
        lift = self.level * (self.floor.square() - 1).clamp(min=0).sqrt()
        return signal.hypot(lift).where(lift > 0, signal)


class Survey(nn.Module):
    """Tells every position what the most telling positions anywhere in the slice show."""

    def __init__(self, channels: int, heads: int = 4) -> None:
        super().__init__()
        self.trust = nn.Conv2d(channels, heads, 1)
        self.read = nn.Sequential(
            nn.Linear(heads * channels, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, h, w) to (B, C, 1, 1)."""
        trust = self.trust(x).flatten(2).softmax(-1)
        summary: Tensor = self.read((trust @ x.flatten(2).mT).flatten(1))
        return summary[..., None, None]


class NoiseEstimator(nn.Module):
    """Local log-energies in learned bands, weighed by a small network that sees the whole slice.

    Formulas on corners or wavelet bands fail on masked air, zero-filling and many coils.
    """

    def __init__(self, bands: int = 27, channels: int = 48) -> None:
        super().__init__()
        self.bands = nn.Conv2d(1, bands, 6, stride=2, bias=False)
        self.cells = nn.Sequential(nn.Conv2d(bands + 5, channels, 1), residuals(channels, 1))
        self.regions = nn.Sequential(
            nn.Conv2d(channels, channels, 3, stride=2, padding=1), residuals(channels, 1)
        )
        self.first_survey, self.last_survey = Survey(channels), Survey(channels)
        self.smooth = residuals(channels, 2)
        self.level = nn.Conv2d(channels, 1, 3, padding=1, padding_mode="replicate")
        self.kind = nn.Conv2d(channels, 3, 1)

    def forward(self, image: Tensor) -> Noise:
        """(B, 1, H, W) with bright tissue at about 1 to its noise, whose map is at 1/16."""
        x = self.regions(self.cells(self._statistics(image)))
        x = self.smooth(x + self.first_survey(x))
        summary = self.last_survey(x)
        level, kind = self.level(x + summary), self.kind(summary)
        return Noise((level - 3).exp(), (kind[:, :1] + 0.8).expm1(), kind[:, 1:] / 2)

    def _statistics(self, image: Tensor) -> Tensor:
        """(B, 1, H, W) to (B, bands + 5, H/8, W/8)."""
        filters = self.bands.weight - self.bands.weight.mean((2, 3), keepdim=True)
        bands = F.conv2d(F.pad(image, (2, 2, 2, 2), mode="reflect"), filters, stride=2)
        energy = F.avg_pool2d(bands.square(), CELL // 2)
        power = F.avg_pool2d(image.square(), CELL)
        logs = (torch.cat([energy, power], 1) + 1e-6).log() / 2 + 3
        extremes = [F.max_pool2d(sign * image, CELL) for sign in (3, -3)]
        shares = [F.avg_pool2d(part, CELL) for part in (3 * image, (image == 0).to(image.dtype))]
        return torch.cat([logs, *extremes, *shares], 1)
