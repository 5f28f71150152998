"""A request from bytes to bytes. Every way in ends here."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits, parsing
from cstd_denoising.formats.npy import NpyScan, as_npy
from cstd_denoising.formats.packing import Part
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Frame, Scan, Stored
from cstd_denoising.formats.stacks import Stack, arrange
from cstd_denoising.inference.batches import Task
from cstd_denoising.inference.engine import Engine, Result
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing, log_series
from cstd_denoising.options import Options
from cstd_denoising.references.exams import Study, sort_study
from cstd_denoising.references.finder import Finder
from cstd_denoising.references.series import Series
from cstd_denoising.references.sources import FrameTask, Sources
from cstd_denoising.reports import Entry
from cstd_denoising.results import DenoisedSeries, DenoisedSlice, Outcome, Provenance, derivation
from cstd_shared.errors import CstdError, Unavailable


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
            with log_series(files, self.model, options, self.limits) as entries:
                series = self.denoise_series(files, study, options, timing)
                for outcome in self._encoded(series, options, timing):
                    entries.append(outcome.entry)
                    if isinstance(outcome.error, Unavailable):  # Our fault, and not the file's.
                        raise outcome.error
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
        """`select` chooses frames and their order. Without it, all come as they are made."""
        with timing("decode"):
            scans, errors = read_series(files, self.limits, force=options.force)
            rejected = [Outcome.rejected(member, error) for member, error in errors.items()]
            frames = [frame for scan in scans.values() for frame in scan.frames]
            stacks = arrange(frames)
        if not scans:
            return DenoisedSeries({}, rejected, [], {}, iter(()))

        # The volumes of a 4-D series go together. The slices of all other stacks go singly.
        with timing("noise"):
            series = Series(self.engine, stacks, options)
            singly = [
                stack for stack in stacks if any(f not in series.frames for f in stack.frames)
            ]
            frames = select(stacks) if select else list(dict.fromkeys([*series.frames, *frames]))
            noise = self._noise(singly, options) | series.noise(frames)

        # Only those draw on the library, a guide or a prior.
        finder, others = (self.finder, study.others) if singly else (None, {})
        sources = Sources(self.engine, finder, singly, noise, others, options, timing)
        tasks = sources.tasks(frame for frame in frames if frame not in series.frames)

        # The network runs, and its results are checked and blended, as the slices are asked for.
        denoise = bool(options.strength) and options.output == "image"
        results = chain(
            series.results(denoise=denoise),
            self.engine.denoise(tasks) if denoise else ((t, Result(t.image)) for t in tasks),
        )
        slices = _in_order(frames, (_blended(*result, options.strength) for result in results))
        return DenoisedSeries(
            scans, rejected, frames, noise, slices, sources.retrieval, sources.prior, series.kind
        )

    def _noise(self, stacks: list[Stack], options: Options) -> dict[Frame, Estimate]:
        noise: dict[Frame, Estimate] = {}
        for stack in stacks:
            estimates = self.engine.estimate(frame.pixels() for frame in stack.frames)
            noise.update(zip(stack.frames, estimates, strict=True))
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
        # A 4-D series comes position by position, so a result waits in its file's own array.
        arrays: dict[Scan, Stored] = {}
        done: dict[Scan, list[Provenance]] = defaultdict(list)
        coming = timing.each("network", series.slices)
        for member, scan in series.scans.items():
            while len(done[scan]) < len(scan.layouts):
                one = next(coming)
                self._write(one, series.noise[one.frame] if as_map else None, arrays)
                done[one.frame.scan].append(one.provenance)
            stored, slices = arrays.pop(scan, scan.stored), done.pop(scan)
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

    def _write(
        self, one: DenoisedSlice, noise: Estimate | None, arrays: dict[Scan, Stored]
    ) -> None:
        """The result or, if there is `noise`, its map."""
        frame, scan = one.frame, one.frame.scan
        if scan not in arrays:
            arrays[scan] = np.zeros(scan.stored.shape, "f4") if noise else scan.stored.copy("K")
        if noise:
            level = self.engine.noise_map(Task(one.source, noise))
            frame.view(arrays[scan])[...] = level / abs(frame.layout.slope)
        elif one.result is not one.source:
            frame.write(one.result, arrays[scan])


def _in_order(frames: list[Frame], slices: Iterator[DenoisedSlice]) -> Iterator[DenoisedSlice]:
    wanted, early = set(frames), {}
    for frame in frames:
        while frame not in early:
            if (one := next(slices)).frame in wanted:
                early[one.frame] = one
        yield early.pop(frame)


def _blended(task: FrameTask, result: Result, strength: float) -> DenoisedSlice:
    """The paper's CSTD*."""
    frame, source, pixels = task.frame, task.image, result.pixels
    if pixels is not source and strength < 1:
        pixels = source + np.float32(strength) * (pixels - source)
    has_prior = result.prior is not None
    provenance = Provenance(
        task.noise.sigma / abs(frame.layout.slope),
        result.check.at_strength(strength),
        task.reference_ids,
        matched=result.attention is not None and not has_prior,
        drew_on={s: others for s, others in task.drew_on.items() if s != "prior" or has_prior},
    )
    return DenoisedSlice(frame, source, pixels, provenance, result.attention, result.prior)
