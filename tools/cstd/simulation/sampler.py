"""Seeded random numbers for a whole batch at once, on the device that it is simulated on."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


class Sampler:
    """A draw is (B, count, 1, 1), so that it broadcasts over the batch's images."""

    def __init__(self, size: int, seed: int, device: torch.device | str = "cpu") -> None:
        self.size, self.device = size, torch.device(device)
        self._generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float = 0, high: float = 1, count: int = 1) -> Tensor:
        draws = torch.empty(self.size, count, 1, 1, device=self.device)
        return draws.uniform_(low, high, generator=self._generator)

    def log_uniform(self, low: float, high: float, count: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), count).exp()

    def normal(self, spread: float = 1, count: int = 1) -> Tensor:
        return spread * self.noise(self.size, count, 1, 1)

    def chance(self, share: float, count: int = 1) -> Tensor:
        return self.uniform(count=count) < share

    def choice(self, *options: tuple[float, Tensor | float], otherwise: Tensor | float) -> Tensor:
        """Each option is a share of the examples, and the value that they get."""
        draw, chosen = self.uniform(), torch.as_tensor(otherwise, device=self.device)
        for share, value in options:
            chosen = torch.where((draw >= 0) & (draw < share), value, chosen)
            draw = draw - share
        return chosen

    def index(self, cumulative: Tensor) -> Tensor:
        """(B,): places in a list, whose chances are given as their running sum."""
        draws = self.uniform().flatten() * cumulative[-1] * (1 - 1e-6)
        return torch.searchsorted(cumulative, draws, right=True)

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def field(self, shape: Sequence[int], cell: int, count: int = 1) -> Tensor:
        """(B, count, H, W): smooth, of a spread of about 1, with hills `cell` pixels apart."""
        coarse = self.noise(self.size, count, *(side // cell + 2 for side in shape))
        eighth = F.interpolate(coarse, [side // 8 + 2 for side in shape], mode="bicubic")
        return F.interpolate(eighth, tuple(shape), mode="bilinear")
