"""Tells apart the volumes of parallel frames whose headers describe the same kind of image.

No one attribute counts volumes. AcquisitionNumber does so in a functional series, but differs from
slice to slice in an interleaved one; TriggerTime does so in a cine, but not in a gated scan. So
they are asked only where positions repeat, and the answer with the fewest volumes is taken.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from cstd_denoising.formats.layout import SAME_PLACE, Moment
from cstd_denoising.formats.scan import Frame

OVERLAP = 0.45  # Of the thickness. Interpolated slices lie half of theirs apart.


class Placed(NamedTuple):
    frame: Frame
    height: float
    """Along the normal, in millimetres."""

    @property
    def moment(self) -> Moment:
        return self.frame.layout.moment


Run = list[Placed]
"""In order of height."""


def volumes(frames: Run) -> list[Run] | None:
    """In the order of their acquisition. None if that could mix time points."""
    if _is_volume(frames):
        return [frames]
    answers = [_by_value(frames, field) for field in Moment._fields] + [_by_rank(frames)]
    best = min(filter(None, answers), key=len, default=None)
    return best and sorted(best, key=lambda run: min(one.moment for one in run))


def _same_place(lower: Placed, upper: Placed) -> bool:
    """A scanner that follows the patient's motion repeats a slice at nearly its position."""
    a, b, gap = lower.moment, upper.moment, upper.height - lower.height
    repeated = (a.acquisition, a.trigger) != (b.acquisition, b.trigger)
    return gap < SAME_PLACE or (repeated and gap < OVERLAP * lower.frame.layout.thickness)


def _is_volume(run: Run) -> bool:
    return not any(_same_place(*pair) for pair in pairwise(run))


def _by_value(frames: Run, field: str) -> list[Run] | None:
    """A volume for each value of one attribute, which holds even if files are missing."""
    runs: dict[float, Run] = defaultdict(list)
    for one in frames:
        runs[getattr(one.moment, field)].append(one)
    return list(runs.values()) if all(map(_is_volume, runs.values())) else None


def _by_rank(frames: Run) -> list[Run] | None:
    """The first frame of each position, then the second. Where one is missing, all stand alone."""
    places = [frames[:1]]
    for lower, upper in pairwise(frames):
        if not _same_place(lower, upper):
            places.append([])
        places[-1].append(upper)
    most = max(map(len, places))
    if any(len({one.moment for one in place}) < len(place) for place in places):
        return None
    whole = [sorted(place, key=lambda one: one.moment) for place in places if len(place) == most]
    runs = [list(run) for run in zip(*whole, strict=True)]
    timed = all(len({one.moment.timing for one in place}) == most for place in whole)
    if not (timed or _numbered_regularly(runs)):
        return None
    return runs + [[one] for place in places if len(place) < most for one in place]


def _numbered_regularly(runs: list[Run]) -> bool:
    """Volume after volume, or each in the same way. Some exports number their files at random."""
    numbers = [[one.moment.numbering for one in run] for run in runs]
    orders = {tuple(sorted(range(len(run)), key=run.__getitem__)) for run in numbers}
    return len(orders) == 1 or all(max(first) < min(then) for first, then in pairwise(numbers))
