"""A series from bytes to bytes. Every way into the service ends here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cstd_denoising.engine import Engine, Estimate, Sources
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits, parsing
from cstd_denoising.formats.npy import NpyScan, as_npy
from cstd_denoising.formats.packing import Part
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Derivation, Frame, Scan
from cstd_denoising.formats.series import Series
from cstd_denoising.guides import Guide, named_guide, other_echoes
from cstd_denoising.options import Options
from cstd_denoising.references import Chosen, Finder
from cstd_denoising.reports import Entry
from cstd_denoising.stacks import Neighbour, arrange
from cstd_denoising.timing import Timing
from cstd_shared.errors import CstdError


class Outcome(NamedTuple):
    member: Member
    entry: Entry
    result: Part | None = None
    error: CstdError | None = None


class Plan(NamedTuple):
    """What is known about a frame before the network runs."""

    noise: Estimate
    neighbours: tuple[Neighbour | None, ...]
    guide: Guide | None


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    model: str
    finder: Finder
    limits: Limits

    def denoise(
        self, series: Series, options: Options, timing: Timing, guide: list[Scan] | None = None
    ) -> Iterator[Outcome]:
        """One outcome for each file. Results are made one at a time, as they are asked for."""
        with timing("decode"):
            scans, rejected = read_series(series.members, self.limits, force=options.force)
        for member, error in rejected.items():
            yield Outcome(member, Entry.rejecting(member.name, error), error=error)
        if not scans:
            return
        frames = [frame for scan in scans.values() for frame in scan.frames]
        with timing("noise"):
            named = named_guide(list(scans.values()), guide) if guide else None
            plans = self._plan(frames, options, named)
        references = self.finder.choose(frames, options, timing)

        for member, scan in scans.items():
            entry = _entry(member, scan, plans, references)
            if options.output == "noise":
                entry.output = f"{member.name}.noise.npy"
                content = self._noise_maps(scan, plans)
                yield Outcome(member, entry, Part(entry.output, NpyScan.media_type, content))
                continue
            stored = scan.stored.copy("K")
            drew_on: dict[Scan, None] = {}
            for frame in scan.frames:
                with timing("network"):
                    noisy = frame.pixels()
                    sources = _sources(frame, plans[frame], references, entry, drew_on)
                    denoised = self.engine.denoise(noisy, plans[frame].noise, sources)
                    if options.strength > 0 and denoised is not noisy:
                        frame.write(noisy + options.strength * (denoised - noisy), stored)
            drew_on.pop(scan, None)
            derivation = self._derivation(entry, options, tuple(drew_on))
            try:
                with timing("encode"), parsing("header"):
                    result = Part(member.name, scan.media_type, scan.encode(stored, derivation))
            except CstdError as error:
                yield Outcome(member, Entry.rejecting(member.name, error), error=error)
            else:
                entry.result_uid = scan.result_uid(derivation)
                yield Outcome(member, entry, result)

    def _plan(
        self, frames: list[Frame], options: Options, guide: Guide | None
    ) -> dict[Frame, Plan]:
        stacks, plans = arrange(frames), {}
        echoes = other_echoes(stacks) if options.guide == "echo" else {}
        for stack in stacks:
            estimates = self.engine.estimate(frame.pixels() for frame in stack.frames)
            for n, (frame, noise) in enumerate(zip(stack.frames, estimates, strict=True)):
                plans[frame] = Plan(
                    noise
                    if options.sigma is None
                    else noise.told(options.sigma * abs(frame.cut.slope)),
                    stack.neighbours(n) if options.neighbours else (None, None),
                    guide or echoes.get(stack),
                )
        return plans

    def _noise_maps(self, scan: Scan, plans: dict[Frame, Plan]) -> bytes:
        maps = np.zeros(scan.stored.shape, np.float32)
        for frame in scan.frames:
            level = self.engine.noise_map(plans[frame].noise, frame.shape)
            frame.view(maps)[...] = level / abs(frame.cut.slope)
        return as_npy(maps)

    def _derivation(self, entry: Entry, options: Options, drew_on: tuple[Scan, ...]) -> Derivation:
        if entry.retrieval == "unavailable":
            options = options.model_copy(update={"reference": "none"})
        recipe = options.model_dump_json(
            exclude={"force", "require_retrieval"}, exclude_defaults=True
        )
        used = [*entry.drew_on, *(["library references"] if entry.references else [])]
        description = (
            f"model {self.model}, sigma {entry.sigma:.4g}, strength {options.strength:g}, "
            f"drew on {' and '.join(used) or 'no other image'}"
        )
        return Derivation(f"{self.model} {recipe}", description, drew_on)


def _entry(member: Member, scan: Scan, plans: dict[Frame, Plan], references: Chosen) -> Entry:
    sigmas = [plans[frame].noise.sigma / abs(frame.cut.slope) for frame in scan.frames]
    ids = (id_ for frame in scan.frames for id_ in references.ids.get(frame, []))
    return Entry(
        name=member.name,
        status="denoised",
        output=member.name,
        source_uid=scan.instance,
        sigma=float(f"{np.median([sigma for sigma in sigmas if sigma] or 0):.5g}"),
        references=list(dict.fromkeys(ids)),
        retrieval=references.status,
    )


def _sources(
    frame: Frame, plan: Plan, references: Chosen, entry: Entry, drew_on: dict[Scan, None]
) -> Sources:
    """Gathers a frame's other images, and notes in `entry` and `drew_on` what they were."""
    overlay = plan.guide.over(frame) if plan.guide else None
    adjacent = [neighbour.frame for neighbour in plan.neighbours if neighbour]
    drew_on.update(
        (other.scan, None) for other in [*adjacent, *(overlay.frames if overlay else [])]
    )
    if adjacent and "neighbours" not in entry.drew_on:
        entry.drew_on.append("neighbours")
    if overlay and "guide" not in entry.drew_on:
        entry.drew_on.append("guide")
    neighbours = [(n.frame.pixels(), n.distance) if n else None for n in plan.neighbours]
    return Sources(references.pixels(frame), neighbours, overlay.pixels if overlay else None)
