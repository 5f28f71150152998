"""The images that are timed: the demo's template, with fresh noise each time."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from cstd.evaluation.demo import template
from cstd.simulation.files import as_dicom, as_dicom_series
from cstd.simulation.scanner import Protocol, simulate
from cstd_denoising.formats.containers import Member
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import tissue

SERIES, SIDE = 48, 256
FIRST_LEVEL, MARGIN = 50, 6
SIGMA = 0.08
SMALLEST = (3, 32, 32)
_rng = np.random.default_rng()


@dataclass(frozen=True)
class Scans:
    shrink: int = 1
    """Divides every size. It is for checking that a benchmark runs."""

    def count(self, usual: int) -> int:
        return max(usual // self.shrink, SMALLEST[0])

    def clean(self, count: int = SERIES, side: int = SIDE) -> Pixels:
        """Adjacent 1 mm slices from the middle of the head."""
        slices = _head()[FIRST_LEVEL : FIRST_LEVEL + self.count(count)]
        return self._resized(slices, (count, side, side))

    def head(self, slices: int, rows: int, columns: int) -> Pixels:
        """From the skull base to the vertex."""
        return self._resized(_head(), (slices, rows, columns))

    def single_files(self, count: int, side: int = SIDE) -> list[bytes]:
        return [as_dicom(image, "BENCH") for image in noisy(self.clean(count, side))]

    def functional(self, volumes: int, slices: int, side: int) -> Pixels:
        head = self.head(slices, side, side)
        return np.stack([noisy(head, SIGMA / 4) for _ in range(self.count(volumes))])

    def diffusion(self, volumes: int, slices: int, side: int) -> Pixels:
        """One unweighted volume, and then fibres that run along the template's edges."""
        head = self.head(slices, side, side)
        slope = np.stack(np.gradient(ndimage.gaussian_filter(head, 1)), -1)
        across = slope / (np.linalg.norm(slope, axis=-1, keepdims=True) + 0.01)
        directions = gradient_directions(self.count(volumes))
        weights = (np.exp(-1.2 * d @ d + 0.8 * (across @ d) ** 2) for d in directions)
        return np.stack([noisy(head * weight, SIGMA / 2) for weight in weights])

    def _resized(self, volume: Pixels, shape: tuple[int, int, int]) -> Pixels:
        size = np.maximum(np.array(shape) // self.shrink, SMALLEST).tolist()
        resized = F.interpolate(torch.tensor(volume)[None, None], size, mode="trilinear")
        return np.asarray(resized[0, 0])


def noisy(clean: Pixels, sigma: float = SIGMA) -> Pixels:
    return simulate(clean, Protocol(sigma), int(_rng.integers(1 << 31))).noisy


def gradient_directions(count: int) -> Pixels:
    """(count, 3): zero for the first, then unit vectors."""
    directions = np.random.default_rng(0).standard_normal((count, 3), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions[0] = 0
    return directions


def dicom_series(images: Pixels, patient: str = "BENCH", spacing: float = 1) -> list[Member]:
    return as_members(as_dicom_series(images, patient, spacing))


def as_members(files: list[bytes]) -> list[Member]:
    return [Member(f"{n}.dcm", content.__bytes__) for n, content in enumerate(files)]


@cache
def _head() -> Pixels:
    """Cut to fill its field as a head does. Air may be quicker to denoise than tissue."""
    volume = template()
    [box] = ndimage.find_objects(tissue(volume).astype(np.uint8))
    return volume[tuple(slice(max(s.start - MARGIN, 0), s.stop + MARGIN) for s in box)]
