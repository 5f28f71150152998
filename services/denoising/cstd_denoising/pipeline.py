"""A request from bytes to bytes. Every way in ends here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits, parsing
from cstd_denoising.formats.npy import NpyScan, as_npy
from cstd_denoising.formats.packing import Part
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.stacks import Stack, arrange
from cstd_denoising.inference.batches import Task
from cstd_denoising.inference.engine import Engine, Result
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing, log_series
from cstd_denoising.options import Options
from cstd_denoising.references.exams import Study, sort_study
from cstd_denoising.references.finder import Finder
from cstd_denoising.references.sources import FrameTask, Sources
from cstd_denoising.reports import Entry
from cstd_denoising.results import DenoisedSeries, DenoisedSlice, Outcome, Provenance, derivation
from cstd_shared.errors import CstdError


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    model: str
    finder: Finder | None
    """None where there is no library."""
    limits: Limits

    def denoise(self, members: list[Member], options: Options, timing: Timing) -> Iterator[Outcome]:
        """One outcome for each file. Results are made one at a time, as they are asked for."""
        with timing("decode"):
            study = sort_study(members, options, self.limits)
        for files in study.series:
            with log_series(files, self.model, options) as entries:
                series = self.denoise_series(files, study, options, timing)
                for outcome in self._encoded(series, options, timing):
                    entries.append(outcome.entry)
                    yield outcome
        yield from (Outcome(m, Entry(name=m.name, status=role)) for m, role in study.roles.items())
        timing.publish()

    def denoise_series(
        self,
        files: list[Member],
        study: Study,
        options: Options,
        timing: Timing,
        select: Callable[[list[Stack]], list[Frame]] | None = None,
    ) -> DenoisedSeries:
        """`select` chooses frames and their order. Without it, all come, in their files' order."""
        with timing("decode"):
            scans, errors = read_series(files, self.limits, force=options.force)
            rejected = [Outcome.rejected(member, error) for member, error in errors.items()]
            frames = [frame for scan in scans.values() for frame in scan.frames]
            stacks = arrange(frames)
        if not scans:
            return DenoisedSeries({}, rejected, [], {}, iter(()))
        with timing("noise"):
            noise = {f: e for stack in stacks for f, e in self._noise(stack, options).items()}
        sources = Sources(self.engine, self.finder, stacks, noise, study.others, options, timing)
        frames = select(stacks) if select else frames
        tasks = sources.tasks(frames)
        if options.strength and options.output == "image":
            results = self.engine.denoise(tasks)
        else:
            results = ((task, Result(task.image)) for task in tasks)
        slices = (_blended(task, result, options.strength) for task, result in results)
        return DenoisedSeries(
            scans, rejected, frames, noise, slices, sources.retrieval, sources.prior
        )

    def _noise(self, stack: Stack, options: Options) -> dict[Frame, Estimate]:
        estimates = self.engine.estimate(frame.pixels() for frame in stack.frames)
        noise = dict(zip(stack.frames, estimates, strict=True))
        if options.sigma is not None:
            noise = {f: e.told(options.sigma * abs(f.layout.slope)) for f, e in noise.items()}
        if options.floor == "keep":
            noise = {frame: replace(estimate, floor=0) for frame, estimate in noise.items()}
        return noise

    def _encoded(
        self, series: DenoisedSeries, options: Options, timing: Timing
    ) -> Iterator[Outcome]:
        yield from series.rejected
        as_map = options.output == "noise"
        for member, scan in series.scans.items():
            stored = np.zeros(scan.stored.shape, np.float32) if as_map else scan.stored.copy("K")
            slices = []
            for one in timing.each("network", islice(series.slices, len(scan.layouts))):
                slices.append(one.provenance)
                if as_map:
                    level = self.engine.noise_map(Task(one.source, series.noise[one.frame]))
                    one.frame.view(stored)[...] = level / abs(one.frame.layout.slope)
                elif one.result is not one.source:
                    one.frame.write(one.result, stored)
            entry = series.entry(member, slices)
            if as_map:
                entry.output = f"{member.name}.noise.npy"
                yield Outcome(member, entry, Part(entry.output, NpyScan.media_type, as_npy(stored)))
                continue
            made = derivation(self.model, scan, entry, slices, options)
            try:
                with timing("encode"), parsing("header"):
                    result = Part(member.name, scan.media_type, scan.encode(stored, made))
            except CstdError as error:
                yield Outcome.rejected(member, error)
            else:
                entry.result_uid = scan.result_uid(made)
                yield Outcome(member, entry, result)


def _blended(task: FrameTask, result: Result, strength: float) -> DenoisedSlice:
    """The paper's CSTD*."""
    frame, source, pixels = task.frame, task.image, result.pixels
    if pixels is not source and strength < 1:
        pixels = source + np.float32(strength) * (pixels - source)
    provenance = Provenance(
        task.noise.sigma / abs(frame.layout.slope),
        result.check.at_strength(strength),
        task.reference_ids,
        task.drew_on,
    )
    return DenoisedSlice(frame, source, pixels, provenance, result.attention, result.prior)
