"""Lets the volumes of a 4-D series help each other, one slice position at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.stacks import NearFrame, Stack
from cstd_denoising.imaging.courses import brightness_of, is_relaxing, looks_like_diffusion
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.neighbours import STEPS
from cstd_denoising.inference.batches import Task
from cstd_denoising.inference.engine import Engine, Result
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.inference.series_noise import gains
from cstd_denoising.inference.slabs import Keep, Plan, Slab, planned, results_of, tasks_of
from cstd_denoising.options import Options
from cstd_denoising.references.sources import DrewOn, FrameTask
from cstd_denoising.references.volumes import Position, Volumes, find_volumes
from cstd_denoising.reports import SeriesKind

LEAST_VOLUMES = 5  # The components of fewer gain nothing on the volumes themselves.
MOST_VOLUMES = 320  # A longer series goes in parts, since the transform's cost grows with the cube.
SAMPLED = (0.3, 0.5, 0.7)  # The positions that stand for a series, as shares of their number.


class Traits(NamedTuple):
    """What holds for all positions of a series."""

    kind: SeriesKind
    keep: Keep
    black: float
    gains: Pixels
    alone: list[Estimate]
    """Of a usual volume, at each position."""


class Job(NamedTuple):
    frames: Position
    traits: Traits
    volumes: slice
    """Which of the series' volumes the frames are."""
    alone: Estimate


class Series:
    """The part of a request's frames that has several volumes, which may be none."""

    def __init__(self, engine: Engine, stacks: list[Stack], options: Options) -> None:
        self._engine, self._options = engine, options
        self._places = {f: (stack, n) for stack in stacks for n, f in enumerate(stack.frames)}
        self._jobs: dict[Frame, Job] = {}
        self._plans: list[tuple[Job, Plan | None]] = []
        self.kind: SeriesKind | None = None
        found = find_volumes(stacks, asked=options.series in ("diffusion", "time"))
        if found and options.series == "none":
            self.kind, found = "none", []
        for volumes in sorted(found, key=lambda volumes: -volumes.size):
            traits, count = self._traits(volumes), len(volumes.positions[0])
            self.kind = self.kind or traits.kind
            if count < LEAST_VOLUMES and traits.keep != "courses":
                continue
            for part in np.array_split(range(count), -(-count // MOST_VOLUMES)):
                some = slice(part[0], part[-1] + 1)
                for position, alone in zip(volumes.positions, traits.alone, strict=True):
                    job = Job(position[some], traits, some, alone)
                    self._jobs |= dict.fromkeys(job.frames, job)

    @property
    def frames(self) -> Collection[Frame]:
        """In the order in which their results are made."""
        return self._jobs.keys()

    def noise(self, frames: Collection[Frame]) -> dict[Frame, Estimate]:
        """Looks at the positions of these frames, and only those are then denoised."""
        jobs = (self._jobs[frame] for frame in frames if frame in self._jobs)
        for job in {job.frames[0]: job for job in jobs}.values():
            sigma, slope = self._options.sigma, abs(job.frames[0].layout.slope)
            told = None if sigma is None else sigma * slope
            plan = planned(
                self._slab(job.frames[0]), job.alone, told, self._options.floor == "keep"
            )
            self._plans.append((job, plan))
        return {
            frame: estimate
            for job, plan in self._plans
            for frame, estimate in zip(job.frames, _estimates(job, plan), strict=True)
        }

    def results(self, *, denoise: bool) -> Iterator[tuple[FrameTask, Result]]:
        """Position by position. The network works ahead, but by no more than a few batches."""
        slabs = lru_cache(len(STEPS) + 1)(self._slab)
        plans = [(job, plan) for job, plan in self._plans if plan and denoise]
        tasks = chain.from_iterable(self._tasks(job, plan, slabs) for job, plan in plans)
        denoised = (result.pixels for _, result in self._engine.denoise(tasks))
        for job, plan in self._plans:
            slab = slabs(job.frames[0])
            sources = list(slab.source)
            results = list(map(Result, sources))
            if plan and denoise:
                count = len(plan.basis) + int(np.count_nonzero(~plan.together))
                images = np.stack(list(islice(denoised, count)))
                results = results_of(slab, plan, images, job.traits.keep)
            beside = [self._jobs[near.frame].frames for near in self._beside(job) if near]
            for n, estimate in enumerate(_estimates(job, plan)):
                drew_on: DrewOn = {"neighbours": [near[n] for near in beside]} if beside else {}
                drew_on |= {"volumes": job.frames} if plan and plan.together[n] else {}
                task = FrameTask(sources[n], estimate, frame=job.frames[n], drew_on=drew_on)
                yield task, results[n]

    def _traits(self, volumes: Volumes) -> Traits:
        positions = volumes.positions
        sampled = [positions[n] for n in {int(share * len(positions)) for share in SAMPLED}]
        brightness = np.mean([brightness_of(_pixels(position)) for position in sampled], 0)
        usual = np.sort(brightness)[(len(brightness) - 1) // 2]
        order = np.abs(brightness - usual).argsort()
        alone = self._engine.estimate(_first_shown(position, order) for position in positions)
        black = float(np.median([estimate.scale.black for estimate in alone]))
        brightness -= black
        kind = self._options.series
        if kind == "auto":
            declared = any(frame.scan.is_diffusion for frame in positions[0])
            shown = not volumes.are_echoes and looks_like_diffusion(brightness)
            kind = "diffusion" if declared or shown else "time"
        keep: Keep = None
        if kind == "time":
            keep = "curves" if volumes.are_echoes or is_relaxing(brightness) else "courses"
        levels = np.ones(len(brightness), np.float32)
        if self._options.sigma is None and keep != "courses":
            middle = _pixels(positions[len(positions) // 2])
            levels = gains(middle, lambda image: self._engine.estimate([image])[0].sigma)
        return Traits(kind, keep, black, levels, alone)

    def _slab(self, first: Frame) -> Slab:
        frames, traits, volumes, _ = self._jobs[first]
        return Slab.of(_pixels(frames), traits.black, traits.gains[volumes])

    def _beside(self, job: Job) -> list[NearFrame | None]:
        """The first frames of the positions at STEPS."""

        def helps(near: NearFrame) -> bool:
            other = self._jobs.get(near.frame)
            return bool(other and other.traits is job.traits and other.frames[0] == near.frame)

        stack, n = self._places[job.frames[0]]
        wanted = self._options.neighbours
        return [near if wanted and near and helps(near) else None for near in stack.neighbours(n)]

    def _tasks(self, job: Job, plan: Plan, slabs: Callable[[Frame], Slab]) -> Iterator[Task]:
        beside = [(slabs(n.frame), n.closeness) if n else None for n in self._beside(job)]
        return tasks_of(slabs(job.frames[0]), plan, beside)


def _pixels(position: Position) -> Pixels:
    return np.stack([frame.pixels() for frame in position])


def _first_shown(position: Position, order: Iterable[int]) -> Pixels:
    """A slice that was lost says nothing about the noise of the others."""
    images = (position[n].pixels() for n in order)
    return next((image for image in images if np.ptp(image)), position[0].pixels())


def _estimates(job: Job, plan: Plan | None) -> list[Estimate]:
    return plan.estimates if plan else [job.alone.told(0)] * len(job.frames)
