"""Sorts a series' frames into stacks: one echo of one volume each, in order of position."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cstd_denoising.formats.layout import SAME_PLACE as SAME_PLACE
from cstd_denoising.formats.layout import Moment
from cstd_denoising.formats.repeats import Placed, volumes
from cstd_denoising.formats.scan import Frame
from cstd_denoising.imaging.neighbours import STEPS, closeness

SAME_STEPS = 1e-3  # Relative.
ANOTHER_STATION = 0.25  # Of a side: how far in its plane a frame lies from those of another stack.


class NearFrame(NamedTuple):
    frame: Frame
    closeness: float


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel frames of one size. A frame without geometry is a stack of its own."""

    frames: list[Frame]
    volume: Hashable = None
    """Shared by the stacks that differ in their echo alone. None if that cannot be told."""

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
    """In the order of their acquisition, with the echoes of a volume side by side.

    So the stacks of one echo that have the same geometry are the volumes of a 4-D series.
    """
    stacks = []
    alike: dict[Hashable, list[Frame]] = defaultdict(list)
    for frame in frames:
        if frame.geometry is None:
            stacks.append(Stack([frame]))
        else:
            alike[frame.scan.subject, frame.scan.space, frame.layout.stack, frame.shape].append(
                frame
            )
    planes = (plane for group in alike.values() for plane in _parallel(group))
    for n, station in enumerate(station for plane in planes for station in _stations(plane)):
        stacks += _stacks(station, n)
    return _as_acquired(stacks)


def _parallel(frames: list[Frame]) -> list[list[Frame]]:
    steps = Stack(frames).geometries[:, 1:].reshape(-1, 6)
    tolerance = SAME_STEPS * np.abs(steps).max(axis=1)
    planes: dict[int, list[Frame]] = {}
    for n in np.lexsort(steps.round(2).T).tolist():
        # Once they are sorted the last few suffice, which keeps a radial scan linear in time.
        recent = islice(reversed(planes), 8)
        first = next((m for m in recent if np.abs(steps[m] - steps[n]).max() < tolerance[n]), n)
        planes.setdefault(first, []).append(frames[n])
    return list(planes.values())


def _stations(frames: list[Frame]) -> list[list[Frame]]:
    """Parts the parallel stacks that lie side by side, as those of a whole spine do."""
    shifts = Stack(frames).coordinates[:, 1:] / frames[0].shape
    parts = [np.arange(len(frames))]
    for shift in shifts.T:
        ordered = [part[shift[part].argsort()] for part in parts]
        parts = [
            piece
            for part in ordered
            for piece in np.split(part, 1 + np.flatnonzero(np.diff(shift[part]) > ANOTHER_STATION))
        ]
    return [[frames[n] for n in part] for part in parts]


def _stacks(frames: list[Frame], station: int) -> Iterator[Stack]:
    placed = map(Placed, frames, Stack(frames).coordinates[:, 0].tolist())
    echoes: dict[Hashable, list[Placed]] = defaultdict(list)
    for one in sorted(placed, key=lambda one: (one.height, one.moment)):
        echoes[one.frame.layout.echo].append(one)
    for echo in echoes.values():
        if runs := volumes(echo):
            for n, run in enumerate(runs):
                yield Stack([one.frame for one in run], (station, n, len(runs)))
        else:
            yield from (Stack([one.frame]) for one in echo)


def _as_acquired(stacks: list[Stack]) -> list[Stack]:
    starts: dict[Hashable, Moment] = {}
    for stack in stacks:
        start, volume = min(map(_moment, stack.frames)), stack.volume or stack
        starts[volume] = min(start, starts.get(volume, start))

    def key(stack: Stack) -> tuple[Any, ...]:
        first = stack.frames[0]
        kind = first.layout.stack
        index = kind if isinstance(kind, tuple) else (kind,) if isinstance(kind, int) else ()
        # What follows the echo only keeps the order of the files from mattering.
        place = [] if first.geometry is None else first.geometry.tolist()
        start, instance = starts[stack.volume or stack], first.scan.instance or ""
        return start, index, str(kind), first.layout.echo, place, instance

    return sorted(stacks, key=key)


def _moment(frame: Frame) -> Moment:
    """Without geometry, only their numbers can put interleaved slices in order."""
    moment = frame.layout.moment
    return (
        Moment(instance=moment.instance, frame=moment.frame) if frame.geometry is None else moment
    )
