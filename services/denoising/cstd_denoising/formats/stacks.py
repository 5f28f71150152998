"""Sorts a series' frames into stacks: one echo and time point each, in order of position."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.scan import Frame
from cstd_denoising.imaging.neighbours import STEPS, closeness

SAME_PLACE = 0.01  # Millimetres.
SAME_STEPS = 1e-3  # Relative.


class NearFrame(NamedTuple):
    frame: Frame
    closeness: float


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel frames of one size. A frame without geometry is a stack of its own."""

    frames: list[Frame]

    @cached_property
    def geometries(self) -> NDArray[np.float64]:
        """(frames, 3, 3), or empty."""
        return np.array([frame.geometry for frame in self.frames if frame.geometry is not None])

    @cached_property
    def axes(self) -> NDArray[np.float64]:
        """Rows: the unit normal, a step down, a step right."""
        steps = self.geometries[0, 1:]
        normal = np.cross(steps[1], steps[0])
        return np.stack([normal / np.linalg.norm(normal), *steps])

    @cached_property
    def coordinates(self) -> NDArray[np.float64]:
        """Each frame's first pixel in `axes`, from the first frame's."""
        offsets: NDArray[np.float64] = self.geometries[:, 0] - self.geometries[0, 0]
        return offsets @ np.linalg.inv(self.axes)

    def slabs(self, thickness: float) -> list[list[Frame]]:
        """Runs of frames that lie less than `thickness` millimetres apart."""
        if len(self.frames) == 1:
            return [self.frames]
        places = (self.coordinates[:, 0] + SAME_PLACE) // thickness
        runs = groupby(zip(places, self.frames, strict=True), itemgetter(0))
        return [[frame for _, frame in run] for _, run in runs]

    def neighbours(self, n: int) -> list[NearFrame | None]:
        """The frames at STEPS from this one, where they are near enough to help."""
        distances = np.full(len(STEPS), np.inf)
        for place, step in enumerate(STEPS):
            if 0 <= n + step < len(self.frames):
                distance, *shift = np.abs(self.coordinates[n + step] - self.coordinates[n])
                distances[place] = distance if max(shift) < 0.5 else np.inf
        pairs = zip(STEPS, closeness(distances).tolist(), strict=True)
        return [NearFrame(self.frames[n + step], near) if near else None for step, near in pairs]


def arrange(frames: Iterable[Frame]) -> list[Stack]:
    stacks = []
    alike: dict[Hashable, list[tuple[NDArray[np.float64], list[Frame]]]] = defaultdict(list)
    for frame in frames:
        if frame.geometry is None:
            stacks.append(Stack([frame]))
            continue
        scan, layout, steps = frame.scan, frame.layout, frame.geometry[1:]
        planes = alike[scan.subject, scan.space, layout.stack, layout.echo, frame.shape]
        tolerance = SAME_STEPS * np.abs(steps).max()
        # The last few suffice to gather interleaved planes, and keep a radial scan linear in time.
        parallel = next((f for s, f in planes[-8:] if np.abs(s - steps).max() < tolerance), None)
        if parallel is None:
            planes.append((steps, [frame]))
        else:
            parallel.append(frame)
    for planes in alike.values():
        for _, parallel in planes:
            stacks += _in_order(Stack(parallel))
    return stacks


def _in_order(unsorted: Stack) -> list[Stack]:
    heights = unsorted.coordinates[:, 0]
    order = heights.argsort()
    if (np.diff(heights[order]) < SAME_PLACE).any():
        # Repeats that the header does not tell apart: to pair them up could mix time points.
        return [Stack([frame]) for frame in unsorted.frames]
    return [Stack([unsorted.frames[n] for n in order])]
