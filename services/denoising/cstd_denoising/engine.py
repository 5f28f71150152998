"""Runs a denoiser on slices of any size and intensity scale."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.intensity import Mask, Pixels, black_level, peak, scaled
from cstd_denoising.network.denoiser import MULTIPLE, Denoiser, References
from cstd_denoising.network.noise import Noise
from cstd_denoising.network.planes import Own

REFERENCE_SIDE = 320  # Larger references are shrunk: matching costs their area times the input's.
POOLED_SLICES = 5
HIGHEST_FLOOR = 0.65  # Of the peak. Higher, and it is an even object that would be taken for air.


@dataclass(frozen=True)
class Estimate:
    """A slice's noise and scale, in its own intensity units."""

    level: Pixels
    """A coarse map."""
    floor: float
    correlation: tuple[float, float]
    black: float
    peak: float
    tissue: Pixels
    """How much each cell of the map counts towards `sigma`."""

    @property
    def sigma(self) -> float:
        return float(np.average(self.level, weights=self.tissue))

    def told(self, sigma: float) -> "Estimate":
        return replace(self, level=np.full_like(self.level, sigma))


@dataclass(frozen=True)
class Sources:
    """The other images that a slice can draw on."""

    references: Sequence[Pixels] = ()
    neighbours: Sequence[tuple[Pixels, float] | None] = (None, None)
    """Before and after, each with its distance in millimetres."""
    guide: Pixels | None = None


class Engine:
    def __init__(self, model: Denoiser, device: torch.device) -> None:
        self._model, self._device = model.to(device), device
        self.lock = threading.RLock()
        """One slice at a time has the cores, so that requests take turns and results repeat."""
        torch.backends.cudnn.deterministic = True

    def estimate(self, stack: Iterable[Pixels]) -> list[Estimate]:
        """For adjacent slices of one acquisition, which share what each shows of its noise."""
        alone = [self._estimate(image) for image in stack]
        levels = ndimage.median_filter(
            [e.level for e in alone], (POOLED_SLICES, 1, 1), mode="mirror"
        )
        kinds = [(e.floor, *e.correlation) for e in alone if e.level.any()]
        floor, rows, columns = np.median(kinds or [(0, 0, 0)], 0)
        if floor * np.median(levels) > HIGHEST_FLOOR * max(e.peak for e in alone):
            floor = 0.0
        return [
            replace(estimate, level=level, floor=floor, correlation=(rows, columns))
            for estimate, level in zip(alone, levels, strict=True)
        ]

    def noise_map(self, estimate: Estimate, shape: tuple[int, ...]) -> Pixels:
        level = self._noise(estimate, [side + -side % MULTIPLE for side in shape]).level
        return _array(level, shape) * np.float32(estimate.peak)

    @torch.inference_mode()
    def denoise(self, image: Pixels, estimate: Estimate, sources: Sources) -> Pixels:
        if image.min() == image.max() or not estimate.level.any():
            return image
        with self.lock:
            noisy = self._tensor(image, estimate)
            noise = self._noise(estimate, noisy.shape[2:])
            references = self._references(sources.references, noise)
            output = self._model(noisy, noise, references, self._own(noisy, estimate, sources))
            denoised = image + _array(output - noisy, image.shape) * np.float32(estimate.peak)
        denoised[_masked(image)] = 0
        return denoised.clip(min=0) if image.min() >= 0 else denoised

    @torch.inference_mode()
    def _estimate(self, image: Pixels) -> Estimate:
        black = black_level(image)
        scale = peak(image - np.float32(black))
        with self.lock:
            noisy = _padded(
                torch.from_numpy(scaled(image - np.float32(black), scale)).to(self._device)
            )
            noise = self._model.estimator(noisy)
            brightness = F.adaptive_avg_pool2d(noisy, noise.level.shape[2:])
        rows, columns = noise.correlation.flatten().clamp(0, 0.9).tolist()
        return Estimate(
            _array(noise.level.clamp(max=1)) * np.float32(scale * (image.min() < image.max())),
            float(noise.floor.clamp(0, 9)),
            (rows, columns),
            black,
            scale,
            _array(brightness >= brightness.mean() - 1e-3),
        )

    def _tensor(self, image: Pixels, estimate: Estimate) -> Tensor:
        pixels = scaled(image - np.float32(estimate.black), estimate.peak)
        return _padded(torch.from_numpy(pixels).to(self._device))

    def _noise(self, estimate: Estimate, size: Sequence[int]) -> Noise:
        level = torch.from_numpy(estimate.level / estimate.peak).to(self._device).clamp(max=1)
        floor, correlation = map(self._column, ([estimate.floor], estimate.correlation))
        return Noise(level[None, None], floor, correlation).resized(size)

    def _references(self, images: Sequence[Pixels], noise: Noise) -> References | None:
        if not images:
            return None
        fitted = [_shrunk(torch.from_numpy(image).to(self._device)[None, None]) for image in images]
        rows, columns = (max(t.shape[axis] + -t.shape[axis] % 4 for t in fitted) for axis in (2, 3))
        alike = [F.pad(t, (0, columns - t.shape[3], 0, rows - t.shape[2])) for t in fitted]
        return References.like(torch.stack(alike, 1), noise, seed=0)

    def _own(self, noisy: Tensor, estimate: Estimate, sources: Sources) -> Own | None:
        if sources.guide is None and not any(sources.neighbours):
            return None
        neighbours = [self._tensor(n[0], estimate) if n else noisy for n in sources.neighbours]
        closeness = [min(1, 1 / n[1]) if n else 0 for n in sources.neighbours]
        guide, level = noisy, 0.0
        if sources.guide is not None:
            seen = self._estimate(sources.guide)
            guide, level = self._tensor(sources.guide, seen), seen.sigma / seen.peak
        return Own(torch.cat(neighbours, 1), self._column(closeness), guide, self._column([level]))

    def _column(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device).view(1, -1, 1, 1)


def _padded(image: Tensor) -> Tensor:
    rows, columns = image.shape
    return F.pad(image[None, None], (0, -columns % MULTIPLE, 0, -rows % MULTIPLE), mode="reflect")


def _shrunk(image: Tensor) -> Tensor:
    factor = REFERENCE_SIDE / max(image.shape)
    if factor >= 1:
        return image
    size = [max(round(side * factor), 4) for side in image.shape[2:]]
    shrunk: Tensor = F.interpolate(image, size, mode="bilinear", antialias=True)
    return shrunk


def _array(image: Tensor, shape: tuple[int | None, ...] = (None, None)) -> Pixels:
    return np.asarray(image[0, 0, : shape[0], : shape[1]].float().cpu())


def _masked(image: Pixels) -> Mask:
    """Where the scanner or a tool has cut the background out: any 5×5 block of zeros."""
    masked: Mask = ndimage.maximum_filter(ndimage.minimum_filter(image == 0, 5), 5)
    return masked
