"""What the denoiser does to each slice, for a person to look at."""

from collections.abc import Iterator

import numpy as np

from cstd_denoising.engine import Engine
from cstd_denoising.formats.containers import Member
from cstd_denoising.intensity import Pixels
from cstd_denoising.options import ReviewOptions
from cstd_denoising.pipeline import FrameTask, Pipeline, Plan, blend
from cstd_denoising.reports import Entry
from cstd_denoising.study import sort
from cstd_denoising.timing import Timing
from cstd_denoising.views import SeriesView, Skipped, SliceView, Start, View
from cstd_shared.errors import CstdError
from cstd_shared.schemas import Picture

LARGEST_HALF = 6e4


def review(pipeline: Pipeline, members: list[Member], options: ReviewOptions) -> Iterator[View]:
    study = sort(members, options, pipeline.limits)
    yield Start(model=pipeline.model, series=len(study.series))
    for files in study.series:
        try:
            plan = pipeline.plan(files, study.guide, options, Timing())
            yield from (Skipped(entry=outcome.entry) for outcome in plan.rejected)
            if plan.scans:
                yield from _series(pipeline, plan, options)
        except CstdError as error:  # The status has been sent.
            yield from (Skipped(entry=Entry.rejecting(file.name, error)) for file in files)


def _series(pipeline: Pipeline, plan: Plan, options: ReviewOptions) -> Iterator[View]:
    frames = [frame for stack in plan.stacks for frame in stack.frames]
    if options.slices == "middle":
        longest = max(plan.stacks, key=lambda stack: len(stack.frames)).frames
        among = longest if len(longest) > 1 else frames
        frames = [among[len(among) // 2]]
    names = {scan: member.name for member, scan in plan.scans.items()}
    label = frames[0].scan.description or names[frames[0].scan]
    yield SeriesView(label=label, slices=len(frames), retrieval=plan.references.status)
    scale = max(plan.frames[frame].noise.peak for frame in frames)
    for task, denoised in pipeline.engine.denoise(pipeline.tasks(plan, frames)):
        result = blend(task.image, denoised, options.strength)
        ids = plan.references.ids.get(task.frame, [])
        yield _slice(pipeline.engine, task, result, scale, names[task.frame.scan], ids)


def _slice(
    engine: Engine, task: FrameTask, result: Pixels, scale: float, name: str, references: list[str]
) -> SliceView:
    def picture(pixels: Pixels) -> Picture:
        return Picture.of((pixels / np.float32(scale)).clip(-LARGEST_HALF, LARGEST_HALF))

    geometry, slope = task.frame.geometry, abs(task.frame.cut.slope)
    height, width = (1, 1) if geometry is None else np.linalg.norm(geometry[1:], axis=1)
    attention, [left] = engine.attention(task), engine.estimate([result])
    black = np.float32(task.noise.black)
    return SliceView(
        name=name,
        aspect=height / width,
        unit=scale / slope,
        source=picture(task.image - black),
        denoised=picture(result - black),
        noise=picture(task.noise.level),
        attention=None if attention is None else Picture.of(attention),
        references=references,
        drew_on=[kind for kind, others in task.drew_on.items() if others],
        sigma_before=task.noise.sigma / slope,
        sigma_after=left.sigma / slope,
    )
