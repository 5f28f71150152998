"""A pack's slices on the device, and whole batches of crops of them at any zoom."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cstd.simulation.sampler import Sampler
from cstd_denoising.imaging.intensity import peak

LOBES = 6  # Of the windowed sinc. It rings a little, as a truncated k-space does.
MOST_OWN_NOISE = 0.03


class View(NamedTuple):
    """How each example is cut out. All but `size` are (B, 1 or 2, 1, 1)."""

    size: int
    place: Tensor
    """In shares of the image, so that it suits a reference of another size."""
    zoom: Tensor
    sharpness: Tensor
    """The highest frequency that is kept, over the highest that source and crop both hold."""
    mirrored: Tensor
    transposed: Tensor

    @classmethod
    def draw(cls, size: int, zoom: Tensor, sampler: Sampler) -> "View":
        soft = sampler.uniform(0.45, 1) * sampler.uniform(0.9, 1.1, 2)
        aliased = sampler.uniform(1, 1.3).where(zoom < 0.7, 1)
        mirrored = torch.cat([sampler.chance(0.2), sampler.chance(0.5)], 1)
        sharpness = sampler.choice((0.08, soft.clamp(max=1)), (0.3, aliased), otherwise=1.0)
        place = (sampler.uniform(count=2) + sampler.uniform(count=2)) / 2  # Corners are air.
        return cls(size, place, zoom, sharpness, mirrored, sampler.chance(0.2))


class Slices:
    def __init__(self, images: list[NDArray[np.uint8]], device: torch.device) -> None:
        self._pixels = torch.from_numpy(np.concatenate([i.ravel() for i in images])).to(device)
        self.shapes = torch.tensor([image.shape for image in images], device=device)
        self._starts = self.shapes.prod(1).cumsum(0) - self.shapes.prod(1)
        surveys = torch.tensor([_survey(image) for image in images], device=device)
        self.peaks, self.own_noise, self.tissue = surveys[..., None, None, None].unbind(1)

    def crops(self, numbers: Tensor, view: View) -> Tensor:
        """(B, K) slices, of one size for each example, as (B, K, size, size) in stored values.

        Beyond its edges an image goes on as its mirror image.
        """
        plain = bool(((view.zoom == 1) & (view.sharpness == 1)).all())
        margin = 0 if plain else LOBES
        span = math.ceil(view.size / float(view.zoom.min())) + 2 * margin
        sides = self.shapes[numbers[:, 0], :, None, None]
        first = (view.place * (sides - view.size / view.zoom)).long() - margin
        lines = (first + torch.arange(span, device=numbers.device)) % (2 * sides)
        rows, columns = lines.minimum(2 * sides - 1 - lines).split(1, 1)
        within = rows.mT * sides[:, 1:] + columns
        crops = self._pixels.take(self._starts[numbers, None, None] + within).float()
        if not plain:
            down, across = _resampling(view, span).split(1, 1)
            crops = (down @ crops @ across.mT).clamp_(min=0)
        for axis, mirrored in enumerate(view.mirrored.split(1, 1), 2):
            crops = crops.flip(axis).where(mirrored, crops)
        return crops.mT.where(view.transposed, crops).contiguous()


def _resampling(view: View, span: int) -> Tensor:
    """(B, 2, size, span): for each axis, the weights of the source's lines in the crop's."""
    wanted = torch.arange(view.size, device=view.zoom.device)[:, None] / view.zoom + LOBES
    band = view.zoom.clamp(max=1) * view.sharpness
    taps = math.ceil(LOBES / float(band.min()))
    lines = wanted.long() + torch.arange(1 - taps, taps + 1, device=band.device)
    distance = (lines - wanted) * band
    weights = distance.sinc() * (distance / LOBES).clamp(-1, 1).sinc()
    matrix = weights.new_zeros(*weights.shape[:3], span)
    shares = weights / weights.sum(-1, keepdim=True)
    return matrix.scatter_add_(-1, lines.clamp(0, span - 1).expand_as(shares), shares)


def _survey(image: NDArray[np.uint8]) -> tuple[float, float, float]:
    """The value of bright tissue, the slice's own noise, and the share that tissue covers.

    The noise is the finest diagonal detail in the calmer tissue.
    """
    rows, columns = (side // 8 for side in image.shape)
    whole = image[: 8 * rows, : 8 * columns].astype(np.float32)
    bright = peak(whole[::2, ::2])
    detail = (whole[::2, ::2] - whole[1::2, ::2] - whole[::2, 1::2] + whole[1::2, 1::2]) / 2
    energy = np.square(detail).reshape(rows, 4, columns, 4).mean((1, 3))
    calm = energy[whole[4::8, 4::8] > 0.1 * bright]
    noise = np.sqrt(np.partition(calm, calm.size // 5)[calm.size // 5]) if calm.size else 0
    return bright, min(float(noise) / bright, MOST_OWN_NOISE), calm.size / energy.size
