"""A prior: the same patient's other exam, which the user has not aligned with this one."""

from functools import cached_property

import numpy as np
from PIL import Image

from cstd_denoising.formats.scan import Frame, Scan
from cstd_denoising.formats.stacks import Stack, arrange
from cstd_denoising.imaging.intensity import Pixels, normalised
from cstd_denoising.inference.batches import Prior
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.references.finder import PRIOR_CANDIDATES

FEWEST_SLICES = 3  # With fewer on either side there is no volume to register.
THUMBNAIL = 24


class PriorExam:
    def __init__(self, series: list[Scan], prior: list[Scan]) -> None:
        # Only DICOM names its patient. With other formats the caller answers for it.
        if len({scan.subject for scan in (*series, *prior) if scan.instance}) > 1:
            raise ExamCode.PRIOR_OTHER_PATIENT.error()
        if {scan.instance for scan in series} & {scan.instance for scan in prior} - {None}:
            raise ExamCode.PRIOR_UNUSABLE.error("The prior is the series itself.")
        self._frames = [frame for scan in prior for frame in scan.frames]
        self._stacks = arrange(self._frames)
        self._registered: dict[Stack, _Registered | None] = {}

    def over(self, stack: Stack, n: int) -> tuple[Prior, list[Frame]] | None:
        """For a frame of the series: the prior's slices that could show the same, as frames too."""
        if stack not in self._registered:
            # Of a prior with several echoes or time points, the one that looks most like this.
            volumes = [one for one in self._stacks if len(one.frames) >= FEWEST_SLICES]
            self._registered[stack] = None
            if volumes and len(stack.frames) >= FEWEST_SLICES:
                self._registered[stack] = _Registered(stack, _most_alike(stack, volumes))
        if registered := self._registered[stack]:
            return registered.over(n)
        likeness = self._thumbnails @ _thumbnail(stack.frames[n].pixels())
        frames = [self._frames[number] for number in np.argsort(-likeness)[:PRIOR_CANDIDATES]]
        return Prior([normalised(frame.pixels()) for frame in frames]), frames

    @cached_property
    def _thumbnails(self) -> Pixels:
        return np.stack([_thumbnail(frame.pixels()) for frame in self._frames])


class _Registered:
    def __init__(self, stack: Stack, prior: Stack) -> None:
        from cstd_denoising.imaging.registration import Volume, register  # SimpleITK loads slowly.

        (ours, places), (self._frames, _) = _evenly_spaced(stack), _evenly_spaced(prior)
        fixed, moving = (
            Volume(normalised(np.stack([frame.pixels() for frame in frames])), _affine(frames))
            for frames in (ours, self._frames)
        )
        self._places, self._shape, self._slices = places, ours[0].shape, moving.slices
        self._mapping = register(fixed, moving)
        self._step = max(1, fixed.voxel[0] / 2 / moving.voxel[0])

    def over(self, n: int) -> tuple[Prior, list[Frame]] | None:
        mapping = self._mapping[:3, 1:].copy()
        mapping[:, 2] += self._places[n] * self._mapping[:3, 0]
        rows, columns = self._shape
        corners = mapping[0] @ [[0, 0, rows, rows], [0, columns, 0, columns], [1, 1, 1, 1]]
        first = max(int(corners.min() - self._step) - 1, 0)
        run = np.s_[first : max(int(corners.max() + self._step) + 3, 0)]
        if corners.max() < -0.5 or corners.min() > len(self._slices) - 0.5:
            return None
        mapping[0, 2] -= first
        return Prior(self._slices[run], mapping, self._step), list(dict.fromkeys(self._frames[run]))


def _evenly_spaced(stack: Stack) -> tuple[list[Frame], Pixels]:
    """The frames nearest to an even grid, which fills gaps, and each frame's place on that grid."""
    heights = stack.coordinates[:, 0]
    count = min(round(heights[-1] / np.median(np.diff(heights))) + 1, 4 * len(heights))
    places = heights / heights[-1] * (count - 1)
    nearest = np.interp(np.arange(count), places, np.arange(len(places))).round().astype(int)
    return [stack.frames[n] for n in nearest], places


def _affine(frames: list[Frame]) -> np.ndarray:
    first, last = Stack([frames[0], frames[-1]]).geometries
    columns = [(last[0] - first[0]) / (len(frames) - 1), first[1], first[2], first[0]]
    return np.vstack([np.stack(columns, 1), (0, 0, 0, 1)])


def _most_alike(stack: Stack, others: list[Stack]) -> Stack:
    ours, *theirs = (_thumbnail(s.frames[len(s.frames) // 2].pixels()) for s in (stack, *others))
    return others[int(np.argmax(np.stack(theirs) @ ours))]


def _thumbnail(image: Pixels) -> Pixels:
    """As a unit vector, so that the product of two is their correlation."""
    small = np.array(Image.fromarray(image).resize((THUMBNAIL,) * 2, Image.Resampling.BOX)).ravel()
    varying = small - small.mean()
    return np.asarray(varying / (np.linalg.norm(varying) + 1e-12), np.float32)
