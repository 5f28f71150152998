"""A trial: one repetition to denoise, and the others, laid over it, to judge the result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cstd.evaluation.acceptance import alignment, regions
from cstd.evaluation.acceptance.noise import Noise
from cstd.evaluation.cases import small_lesions
from cstd_denoising.imaging.intensity import Pixels, peak
from cstd_denoising.imaging.masks import Mask

LESION_SIGMAS = 3
LESION_EVERY = 3  # Slices, so that no lesion has another in the next slice.
FLOOR_STEPS = 5  # The mean rises almost in proportion to the floor's square.


@dataclass(frozen=True)
class Trial:
    """Images are (volumes, slices, H, W), and masks (slices, H, W)."""

    source: Pixels
    judge: Pixels
    """The mean of the other repetitions, whose noise is independent of the source's."""
    judges: int
    noise: Noise
    tissue: Mask
    edges: Mask
    drift: float
    """The most by which another repetition's mean intensity differs, as a share."""
    motion: float
    """The most by which another repetition has moved in the plane, in pixels."""
    seed: int

    @classmethod
    def of(cls, scans: Pixels, shifts: NDArray[np.float64], n: int) -> "Trial":
        """The n-th of (repetitions, volumes, slices, H, W), with `find_shifts` of them."""
        shifts, clipped = shifts - shifts[n], regions.clipped_in(scans)
        aligned = alignment.shifted(scans, shifts)
        tissue = regions.tissue_in(aligned.mean((0, 1)), clipped)
        gains = alignment.gains(aligned, n, tissue)
        aligned *= gains
        judge, seen = np.delete(aligned, n, 0).mean(0), tissue.max((1, 2))
        return cls(
            source=scans[n],
            judge=judge,
            judges=len(scans) - 1,
            noise=Noise.of(aligned, scans * gains, tissue),
            tissue=tissue,
            edges=regions.edges_in(judge.mean(0), clipped) & seen[:, None, None],
            drift=float(np.abs(np.median(gains[:, :, seen], (1, 2)) - 1).max()),
            motion=float(np.median(np.linalg.norm(shifts[:, :, seen], axis=-1), (1, 2)).max()),
            seed=n,
        )

    @property
    def sigma(self) -> float:
        return float(np.median(self.noise.level[self.tissue]))

    @cached_property
    def lesions(self) -> Pixels:
        """What to add to the source: faint discs. In a series, half of them appear halfway."""
        image = regions.smoothed(self.judge.mean(0), 1) * self.tissue
        image, slices = image / np.float32(peak(image)), np.flatnonzero(self.tissue.any((1, 2)))
        lesions = np.zeros_like(self.source)
        for n in slices[len(slices) // 2 % LESION_EVERY :: LESION_EVERY]:
            seed = 2 * (self.seed * len(image) + int(n))
            lesions[:, n] = small_lesions(image[n], seed)
            if halfway := len(lesions) // 2:
                lesions[halfway:, n][:, small_lesions(image[n], seed + 1)] = 1
        return lesions * self.tissue * (LESION_SIGMAS * self.noise.level)

    def floor_taken_from(self, result: Pixels) -> Pixels:
        """The judges keep the magnitude floor, so a result gets back what it lacks of it.

        That is at most the floor that the data show, or any darkening could be passed off as one.
        """
        most = np.float32(self.noise.floor) * self.noise.level
        seen, floor = result[:, self.tissue], most[self.tissue]
        means = self.source[:, self.tissue].mean(1, np.float64)
        shares = np.linspace(0, 1, FLOOR_STEPS, dtype=np.float32)
        kept = [lifted(seen, floor * np.sqrt(s)).mean(1, np.float64) for s in shares]
        share = np.interp(1, np.mean(np.array(kept)[:, means != 0] / means[means != 0], 1), shares)
        return most * np.float32(np.sqrt(share))


def lifted(image: Pixels, floor: Pixels) -> Pixels:
    return np.hypot(image.clip(min=0), floor) if floor.any() else image
