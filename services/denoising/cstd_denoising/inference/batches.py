"""Slices to denoise, and the tensors that a batch of them becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.neighbours import STEPS
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.network.cstd import References
from cstd_denoising.network.denoiser import MULTIPLE
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import AlignedImages

REFERENCE_SIDE = 320  # Beyond it, the paper's matching would cost too much.


class Neighbour(NamedTuple):
    pixels: Pixels
    closeness: float


class Prior(NamedTuple):
    """Slices of the patient's other exam, with bright tissue at 1."""

    slices: Sequence[Pixels] | Pixels
    mapping: NDArray[np.float64] | None = None
    """As in `Placed`. Without it, each slice is a candidate that its textures must place."""
    step: float = 0


@dataclass(frozen=True)
class Task:
    """A slice, with the other images that it can draw on."""

    image: Pixels
    noise: Estimate
    references: Sequence[Pixels] = ()
    neighbours: Sequence[Neighbour | None] = (None,) * len(STEPS)
    """The slices at STEPS."""
    guide: tuple[Pixels, Estimate] | None = None
    prior: Prior | None = None

    @property
    def has_aligned(self) -> bool:
        return bool(self.guide or any(self.neighbours))


@dataclass(frozen=True)
class Batch:
    tasks: Sequence[Task]
    device: torch.device

    def noisy(self) -> Tensor:
        return padded([[task.noise.scale.applied(task.image)] for task in self.tasks], self.device)

    def noise(self) -> Noise:
        estimates = [task.noise for task in self.tasks]
        level = torch.from_numpy(np.stack([e.level / np.float32(e.scale.peak) for e in estimates]))
        return Noise(
            level[:, None].to(self.device).clamp(max=1),
            self._columns([[e.floor] for e in estimates]),
            self._columns([e.correlation for e in estimates]),
        ).resized([side + -side % MULTIPLE for side in self.tasks[0].image.shape])

    def references(self, noise: Noise) -> References | None:
        ranks = zip(*(task.references for task in self.tasks), strict=True)
        fitted = [_shrunk(torch.from_numpy(np.stack(r)).to(self.device)[:, None]) for r in ranks]
        if not fitted:
            return None
        rows, columns = (max(t.shape[axis] + -t.shape[axis] % 4 for t in fitted) for axis in (2, 3))
        alike = [F.pad(t, (0, columns - t.shape[3], 0, rows - t.shape[2])) for t in fitted]
        return References.like(torch.stack(alike, 1), noise, seed=0)

    def aligned(self) -> AlignedImages | None:
        if not self.tasks[0].has_aligned:
            return None
        images, closeness, levels = [], [], []
        for task in self.tasks:
            missing, scale = np.zeros_like(task.image), task.noise.scale
            images.append([scale.applied(n.pixels) if n else missing for n in task.neighbours])
            closeness.append([n.closeness if n else 0 for n in task.neighbours])
            guide, seen = task.guide or (missing, None)
            images[-1].append(seen.scale.applied(guide) if seen else missing)
            levels.append([seen.sigma / seen.scale.peak if seen else 0])
        neighbours, guides = padded(images, self.device).split(len(STEPS), 1)
        return AlignedImages(neighbours, self._columns(closeness), guides, self._columns(levels))

    def _columns(self, values: Sequence[Sequence[float]]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)[..., None, None]


def padded(images: Sequence[Sequence[Pixels]], device: torch.device) -> Tensor:
    """(B, C, H, W), mirrored at the far edges to a size that the networks take."""
    batch = torch.from_numpy(np.array(images)).to(device)
    rows, columns = (-side % MULTIPLE for side in batch.shape[2:])
    return F.pad(batch, (0, columns, 0, rows), mode="reflect") if rows or columns else batch


def _shrunk(images: Tensor) -> Tensor:
    factor = REFERENCE_SIDE / max(images.shape[2:])
    if factor >= 1:
        return images
    size = [max(round(side * factor), 4) for side in images.shape[2:]]
    shrunk: Tensor = F.interpolate(images, size, mode="bilinear", antialias=True)
    return shrunk
