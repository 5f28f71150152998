"""Gathers, for each slice of a series, the other images that it draws on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from cstd_denoising.formats.scan import Frame, Scan
from cstd_denoising.formats.stacks import Stack
from cstd_denoising.imaging.neighbours import STEPS
from cstd_denoising.inference.batches import Neighbour, Prior, Task
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.references.exams import Role
from cstd_denoising.references.finder import Chosen, Finder
from cstd_denoising.references.guides import named_guide, other_echoes
from cstd_denoising.references.priors import PriorExam
from cstd_denoising.reports import PriorStatus, Source

DrewOn = dict[Source, list[Frame]]
PROBES = (0.5, 0.3, 0.7, 0.12, 0.88)  # Places in a stack at which a prior is tried.
PROBED = 8  # Stacks.


@dataclass(frozen=True, kw_only=True)
class FrameTask(Task):
    frame: Frame
    reference_ids: list[str] = field(default_factory=list)
    drew_on: DrewOn = field(default_factory=dict)
    """The patient's other frames that are among the task's images, by what they are to it."""


class Sources:
    def __init__(
        self,
        engine: Engine,
        finder: Finder | None,
        stacks: list[Stack],
        noise: Mapping[Frame, Estimate],
        others: Mapping[Role, list[Scan]],
        options: Options,
        timing: Timing,
    ) -> None:
        self._engine, self._noise, self._options = engine, noise, options
        self._library = finder.choose(stacks, options, timing) if finder else Chosen("off")
        self.retrieval = self._library.status
        self._places = {f: (stack, n) for stack in stacks for n, f in enumerate(stack.frames)}
        scans = list(dict.fromkeys(frame.scan for frame in self._places))
        self._guides = other_echoes(stacks) if options.guide == "echo" else {}
        if "guide" in others:
            self._guides = dict.fromkeys(stacks, named_guide(scans, others["guide"]))
        self._exam = PriorExam(scans, others["prior"]) if "prior" in others else None
        self._earlier = Chosen("off")
        if options.prior == "auto" and finder and stacks:
            self._earlier = finder.choose_prior(list(self._places), options, timing)
        self.prior: PriorStatus | None = "not_found" if options.prior else None
        if self._exam or self._earlier.pictures:
            with timing("register"):
                self.prior = "used" if any(map(self._matches, stacks[:PROBED])) else "not_matched"

    def tasks(self, frames: Iterable[Frame]) -> Iterator[FrameTask]:
        """Made one at a time, as they are asked for."""
        pixels = lru_cache(len(STEPS) + 2)(Frame.pixels)  # A slice is a neighbour several times.
        for frame in frames:
            stack, n = self._places[frame]
            beside = [near if self._options.neighbours else None for near in stack.neighbours(n)]
            guide = self._guides[stack].over(frame) if stack in self._guides else None
            prior, earlier = self._prior(frame) if self.prior == "used" else (None, [])
            drew_on: DrewOn = {
                "neighbours": [near.frame for near in beside if near],
                "guide": guide.frames if guide else [],
            }
            yield FrameTask(
                pixels(frame),
                self._noise[frame],
                self._library.pixels(frame),
                [
                    Neighbour(pixels(near.frame), near.closeness) if near else None
                    for near in beside
                ],
                (guide.pixels, self._engine.estimate([guide.pixels])[0]) if guide else None,
                prior,
                frame=frame,
                reference_ids=self._library.ids.get(frame, []),
                drew_on={source: others for source, others in drew_on.items() if others}
                | ({"prior": earlier} if prior else {}),
            )

    def _prior(self, frame: Frame) -> tuple[Prior | None, list[Frame]]:
        if self._exam:
            return self._exam.over(*self._places[frame]) or (None, [])
        slices = self._earlier.pixels(frame)
        return Prior(slices) if slices else None, []

    def _matches(self, stack: Stack) -> bool:
        """Tried on a few slices first, since all results of a series must name the same recipe."""
        for place in dict.fromkeys(int(share * len(stack.frames)) for share in PROBES):
            frame = stack.frames[place]
            task = Task(frame.pixels(), self._noise[frame], prior=self._prior(frame)[0])
            if task.prior and next(self._engine.denoise([task]))[1].prior is not None:
                return True
        return False
