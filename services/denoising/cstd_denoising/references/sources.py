"""Gathers, for each slice of a series, the other images that it draws on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from cstd_denoising.formats.scan import Frame, Scan
from cstd_denoising.formats.stacks import Stack
from cstd_denoising.inference.batches import Neighbour, Task
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.references.exams import Role
from cstd_denoising.references.finder import Chosen, Finder
from cstd_denoising.references.guides import named_guide, other_echoes
from cstd_denoising.reports import PriorStatus, Source

DrewOn = dict[Source, list[Frame]]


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
        self.prior: PriorStatus | None = None
        self._places = {f: (stack, n) for stack in stacks for n, f in enumerate(stack.frames)}
        scans = list(dict.fromkeys(frame.scan for frame in self._places))
        self._guides = other_echoes(stacks) if options.guide == "echo" else {}
        if "guide" in others:
            self._guides = dict.fromkeys(stacks, named_guide(scans, others["guide"]))

    def tasks(self, frames: Iterable[Frame]) -> Iterator[FrameTask]:
        """Made one at a time, as they are asked for."""
        for frame in frames:
            stack, n = self._places[frame]
            beside = [near if self._options.neighbours else None for near in stack.neighbours(n)]
            guide = self._guides[stack].over(frame) if stack in self._guides else None
            drew_on: DrewOn = {
                "neighbours": [near.frame for near in beside if near],
                "guide": guide.frames if guide else [],
            }
            yield FrameTask(
                frame.pixels(),
                self._noise[frame],
                self._library.pixels(frame),
                [
                    Neighbour(near.frame.pixels(), near.closeness) if near else None
                    for near in beside
                ],
                (guide.pixels, self._engine.estimate([guide.pixels])[0]) if guide else None,
                frame=frame,
                reference_ids=self._library.ids.get(frame, []),
                drew_on={source: others for source, others in drew_on.items() if others},
            )
