"""A series from bytes to bytes. Every way into the service ends here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cstd_denoising.engine import Engine
from cstd_denoising.estimates import Estimate
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits, parsing
from cstd_denoising.formats.npy import NpyScan, as_npy
from cstd_denoising.formats.packing import Part
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Derivation, Frame, Scan, Stored
from cstd_denoising.guides import Guide, named_guide, other_echoes
from cstd_denoising.intensity import Pixels
from cstd_denoising.options import Options
from cstd_denoising.references import Chosen, Finder
from cstd_denoising.reports import Entry
from cstd_denoising.stacks import Neighbour, Stack, arrange
from cstd_denoising.tasks import Task
from cstd_denoising.timing import Timing
from cstd_shared.errors import CstdError

DrewOn = dict[Literal["neighbours", "guide"], list[Frame]]


class Outcome(NamedTuple):
    member: Member
    entry: Entry
    result: Part | None = None
    error: CstdError | None = None


class Surroundings(NamedTuple):
    noise: Estimate
    neighbours: list[Neighbour | None]
    guide: Guide | None


class Plan(NamedTuple):
    """What is known about a series before the network runs."""

    scans: dict[Member, Scan]
    rejected: list[Outcome]
    stacks: list[Stack]
    frames: dict[Frame, Surroundings]
    references: Chosen


@dataclass(frozen=True, kw_only=True)
class FrameTask(Task):
    frame: Frame
    drew_on: DrewOn


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    model: str
    finder: Finder
    limits: Limits

    def denoise(
        self, members: list[Member], guide: list[Scan] | None, options: Options, timing: Timing
    ) -> Iterator[Outcome]:
        """One outcome for each file. Results are made one at a time, as they are asked for."""
        plan = self.plan(members, guide, options, timing)
        yield from plan.rejected
        frames = (frame for scan in plan.scans.values() for frame in scan.frames)
        tasks = self.tasks(plan, frames)
        results = self.engine.denoise(tasks) if options.strength else ((t, t.image) for t in tasks)
        for member, scan in plan.scans.items():
            entry = _entry(member, scan, plan)
            if options.output == "noise":
                entry.output = f"{member.name}.noise.npy"
                content = as_npy(self._noise_maps(scan, plan))
                yield Outcome(member, entry, Part(entry.output, NpyScan.media_type, content))
                continue
            stored = scan.stored.copy("K")
            drew_on: DrewOn = {"neighbours": [], "guide": []}
            for frame in scan.frames:
                with timing("network"):
                    task, denoised = next(results)
                    if denoised is not task.image:
                        frame.write(blend(task.image, denoised, options.strength), stored)
                for kind, others in task.drew_on.items():
                    drew_on[kind] += others
            entry.drew_on = [kind for kind, others in drew_on.items() if others]
            derivation = self._derivation(scan, entry, options, drew_on)
            try:
                with timing("encode"), parsing("header"):
                    result = Part(member.name, scan.media_type, scan.encode(stored, derivation))
            except CstdError as error:
                yield Outcome(member, Entry.rejecting(member.name, error), error=error)
            else:
                entry.result_uid = scan.result_uid(derivation)
                yield Outcome(member, entry, result)

    def plan(
        self, members: list[Member], guide: list[Scan] | None, options: Options, timing: Timing
    ) -> Plan:
        """Decodes, estimates the noise, embeds and retrieves."""
        with timing("decode"):
            scans, errors = read_series(members, self.limits, force=options.force)
        rejected = [Outcome(m, Entry.rejecting(m.name, e), error=e) for m, e in errors.items()]
        if not scans:
            return Plan({}, rejected, [], {}, Chosen("off"))
        frames = [frame for scan in scans.values() for frame in scan.frames]
        with timing("noise"):
            stacks, surroundings = arrange(frames), {}
            named = named_guide(list(scans.values()), guide) if guide else None
            echoes = other_echoes(stacks) if options.guide == "echo" else {}
            for stack in stacks:
                estimates = self.engine.estimate(frame.pixels() for frame in stack.frames)
                for n, (frame, noise) in enumerate(zip(stack.frames, estimates, strict=True)):
                    if options.sigma is not None:
                        noise = noise.told(options.sigma * abs(frame.cut.slope))
                    neighbours = [
                        near if options.neighbours else None for near in stack.neighbours(n)
                    ]
                    surroundings[frame] = Surroundings(
                        noise, neighbours, named or echoes.get(stack)
                    )
        references = self.finder.choose(stacks, options, timing)
        return Plan(scans, rejected, stacks, surroundings, references)

    def tasks(self, plan: Plan, frames: Iterable[Frame]) -> Iterator[FrameTask]:
        for frame in frames:
            noise, neighbours, guide = plan.frames[frame]
            overlay = guide.over(frame) if guide else None
            yield FrameTask(
                frame.pixels(),
                noise,
                plan.references.pixels(frame),
                [(n.frame.pixels(), n.distance) if n else None for n in neighbours],
                (overlay.pixels, self.engine.estimate([overlay.pixels])[0]) if overlay else None,
                frame=frame,
                drew_on={
                    "neighbours": [n.frame for n in neighbours if n],
                    "guide": overlay.frames if overlay else [],
                },
            )

    def _noise_maps(self, scan: Scan, plan: Plan) -> Stored:
        maps = np.zeros(scan.stored.shape, np.float32)
        for frame in scan.frames:
            level = self.engine.noise_map(Task(frame.pixels(), plan.frames[frame].noise))
            frame.view(maps)[...] = level / abs(frame.cut.slope)
        return maps

    def _derivation(
        self, scan: Scan, entry: Entry, options: Options, drew_on: DrewOn
    ) -> Derivation:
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
        others = (f.scan for frames in drew_on.values() for f in frames if f.scan is not scan)
        return Derivation(f"{self.model} {recipe}", description, tuple(dict.fromkeys(others)))


def blend(source: Pixels, denoised: Pixels, strength: float) -> Pixels:
    """The paper's CSTD*."""
    return source + np.float32(strength) * (denoised - source)


def _entry(member: Member, scan: Scan, plan: Plan) -> Entry:
    sigmas = [plan.frames[frame].noise.sigma / abs(frame.cut.slope) for frame in scan.frames]
    ids = (id_ for frame in scan.frames for id_ in plan.references.ids.get(frame, []))
    return Entry(
        name=member.name,
        status="denoised",
        output=member.name,
        source_uid=scan.instance,
        sigma=float(f"{np.median([sigma for sigma in sigmas if sigma] or 0):.5g}"),
        references=list(dict.fromkeys(ids)),
        retrieval=plan.references.status,
    )
