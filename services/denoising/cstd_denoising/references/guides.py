"""A guide: another contrast of the same patient, laid over the slice that is denoised."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from cstd_denoising.formats.scan import Frame, Scan
from cstd_denoising.formats.stacks import SAME_PLACE, Stack, arrange
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.neighbours import FARTHEST_ADJACENT
from cstd_denoising.references.codes import ExamCode

LEAST_COVER = 0.5


class Overlay(NamedTuple):
    pixels: Pixels
    frames: list[Frame]
    """Of the guide, from which the pixels were taken."""


class Resampled:
    """A guide that is placed by its geometry."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def over(self, frame: Frame) -> Overlay | None:
        stack = self._stack
        if frame.geometry is None:
            return None
        origin, down, right = frame.geometry
        placed = np.stack([origin - stack.geometries[0, 0], down, right]) @ np.linalg.inv(
            stack.axes
        )
        rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
        height, y, x = (first + rows * dy + columns * dx for first, dy, dx in placed.T)
        heights, tops, lefts = stack.coordinates.T
        index = np.interp(height, heights, np.arange(len(heights)))
        y, x = y - np.interp(height, heights, tops), x - np.interp(height, heights, lefts)

        spacing = np.median(np.diff(heights)) if len(heights) > 1 else 0
        reach = min(spacing, 2 * FARTHEST_ADJACENT) / 2 + SAME_PLACE
        covered = np.abs(height - heights[index.round().astype(int)]) <= reach
        for along, side in zip((y, x), stack.frames[0].shape, strict=True):
            covered &= np.abs(along - (side - 1) / 2) <= side / 2
        if covered.mean() < LEAST_COVER:
            return None
        first, last = int(index.min() + 1e-3), int(np.ceil(index.max() - 1e-3))
        frames = stack.frames[first : last + 1]
        slab = np.stack([f.pixels() for f in frames]) if len(frames) <= 3 else self._whole[first:]
        pixels = scipy.ndimage.map_coordinates(slab, [index - first, y, x], order=1, mode="nearest")
        return Overlay(pixels * covered, frames)

    @cached_property
    def _whole(self) -> Pixels:
        return np.stack([frame.pixels() for frame in self._stack.frames])


class Paired:
    """A guide without geometry, which must have the target's shape."""

    def __init__(self, frames: list[Frame], guides: list[Frame]) -> None:
        if [frame.shape for frame in frames] != [guide.shape for guide in guides]:
            raise ExamCode.GUIDE_MISMATCH.error(
                "Without geometry, a guide needs the image's shape."
            )
        self._guides = dict(zip(frames, guides, strict=True))

    def over(self, frame: Frame) -> Overlay | None:
        return Overlay(self._guides[frame].pixels(), [self._guides[frame]])


Guide = Resampled | Paired


def named_guide(scans: list[Scan], guide: list[Scan]) -> Guide:
    both = [*scans, *guide]
    if len({scan.subject for scan in both}) > 1:
        raise ExamCode.GUIDE_OTHER_PATIENT.error()
    if len({scan.space for scan in both}) > 1:
        raise ExamCode.GUIDE_OTHER_SPACE.error()
    frames, guides = ([f for scan in side for f in scan.frames] for side in (scans, guide))
    if all(frame.geometry is not None for frame in [*frames, *guides]):
        return Resampled(max(arrange(guides), key=lambda stack: len(stack.frames)))
    return Paired(frames, guides)


def other_echoes(stacks: list[Stack]) -> dict[Stack, Guide]:
    """Each echo is guided by the one before, which has more signal; the first by the second."""
    acquisitions: dict[Hashable, list[Stack]] = defaultdict(list)
    for stack in stacks:
        if stack.volume is not None:
            acquisitions[stack.volume].append(stack)
    guides: dict[Stack, Guide] = {}
    for echoes in acquisitions.values():
        if len(echoes) > 1:
            echoes.sort(key=lambda stack: stack.frames[0].layout.echo)
            guides.update(zip(echoes, map(Resampled, [echoes[1], *echoes[:-1]]), strict=True))
    return guides
