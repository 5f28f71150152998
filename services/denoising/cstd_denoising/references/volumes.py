"""Finds the 4-D series among stacks: slice positions that were scanned several times."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.stacks import Stack

LEAST_ECHOES = 4  # Fewer guide each other.
# Headers round positions differently. The offset keeps whole millimetres off the edges.
GRID, OFFSET = 0.1, 0.37

Position = list[Frame]
"""One frame of each volume, in the order of acquisition."""


@dataclass(frozen=True, eq=False)
class Volumes:
    """Parallel positions, which all have as many frames."""

    positions: list[Position]

    @property
    def are_echoes(self) -> bool:
        return self.positions[0][0].layout.echo != self.positions[0][-1].layout.echo

    @property
    def size(self) -> int:
        return len(self.positions) * len(self.positions[0])


def find_volumes(stacks: list[Stack], *, asked: bool) -> list[Volumes]:
    """`asked` says that there is a series, so that the slices of a 3-D array are its volumes."""
    places: dict[Hashable, Position] = defaultdict(list)
    counts: dict[Hashable, int] = defaultdict(int)
    for frame in (frame for stack in stacks for frame in stack.frames):
        if frame.geometry is not None:
            where = tuple(np.floor(frame.geometry / GRID + OFFSET).flat)
            places[frame.scan.subject, frame.scan.space, frame.shape, where].append(frame)
        else:
            volume = frame.scan, frame.layout.stack, _volume_in_array(frame, asked)
            places[frame.scan, counts[volume]].append(frame)
            counts[volume] += 1
    alike: dict[Hashable, list[Position]] = defaultdict(list)
    for position in (one for frames in places.values() for one in _by_echo(frames)):
        first = position[0]
        steps = None if first.geometry is None else tuple(first.geometry[1:].round(1).flat)
        alike[len(position), first.shape, first.layout.echo, steps].append(position)
    return [Volumes(positions) for positions in alike.values()]


def _volume_in_array(frame: Frame, asked: bool) -> Hashable:
    """An array is (volume, slice, row, column) or, as in nibabel, the reverse."""
    index, shape = frame.layout.index, frame.scan.stored.shape
    plane = [axis for axis, at in enumerate(index) if isinstance(at, slice)]
    if frame.layout.stack is not None or not plane:
        return None
    axes = range(plane[0] - 1, -1, -1) if plane[0] else range(plane[-1] + 1, len(index))
    if plane[0] and len(axes) > 1 and shape[axes[0]] == 1 and not asked:
        return None  # A batch for torch, with one channel.
    volume_axes = axes if asked and len(axes) == 1 else axes[1:]
    return tuple(at for axis in volume_axes if isinstance(at := index[axis], int))


def _by_echo(frames: list[Frame]) -> Iterator[Position]:
    """Each echo that was repeated is a series of its own. If none was, many echoes are one."""
    echoes: dict[Hashable, Position] = defaultdict(list)
    for frame in frames:
        echoes[frame.layout.echo].append(frame)
    if len(echoes) == len(frames) >= LEAST_ECHOES:
        yield sorted(frames, key=attrgetter("layout.echo"))
    yield from (repeats for repeats in echoes.values() if len(repeats) > 1)
