"""What the denoiser does to each slice, for a person to look at."""

from collections.abc import Iterator

import numpy as np

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.stacks import Stack
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing
from cstd_denoising.options import ReviewOptions
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.exams import sort_study
from cstd_denoising.reports import Entry
from cstd_denoising.results import DenoisedSeries, DenoisedSlice
from cstd_denoising.views import SeriesView, Skipped, SliceView, Start, View
from cstd_shared.errors import CstdError
from cstd_shared.schemas import Picture

LARGEST_HALF = 6e4


def review(pipeline: Pipeline, members: list[Member], options: ReviewOptions) -> Iterator[View]:
    study = sort_study(members, options, pipeline.limits)
    select = _middle if options.slices == "middle" else _by_position
    yield Start(model=pipeline.model, series=len(study.series))
    for files in study.series:
        try:
            series = pipeline.denoise_series(files, study, options, Timing(), select)
            yield from (Skipped(entry=outcome.entry) for outcome in series.rejected)
            if series.scans:
                yield from _series(pipeline.engine, series)
        except CstdError as error:  # The status has been sent.
            yield from (Skipped(entry=Entry.rejecting(file.name, error)) for file in files)


def _by_position(stacks: list[Stack]) -> list[Frame]:
    return [frame for stack in stacks for frame in stack.frames]


def _middle(stacks: list[Stack]) -> list[Frame]:
    longest = max(stacks, key=lambda stack: len(stack.frames)).frames
    among = longest if len(longest) > 1 else _by_position(stacks)
    return [among[len(among) // 2]]


def _series(engine: Engine, series: DenoisedSeries) -> Iterator[View]:
    names, first = {scan: m.name for m, scan in series.scans.items()}, series.frames[0].scan
    label = first.description or names[first]
    yield SeriesView(label=label, slices=len(series.frames), retrieval=series.retrieval)
    scale = max(series.noise[frame].scale.peak for frame in series.frames)
    for one in series.slices:
        yield _slice(engine, one, series.noise[one.frame], scale, names[one.frame.scan])


def _slice(
    engine: Engine, one: DenoisedSlice, noise: Estimate, scale: float, name: str
) -> SliceView:
    def picture(pixels: Pixels) -> Picture:
        return Picture.of((pixels / np.float32(scale)).clip(-LARGEST_HALF, LARGEST_HALF))

    geometry, slope = one.frame.geometry, abs(one.frame.layout.slope)
    height, width = (1, 1) if geometry is None else np.linalg.norm(geometry[1:], axis=1)
    [left], black = engine.estimate([one.result]), np.float32(noise.scale.black)
    return SliceView(
        name=name,
        aspect=height / width,
        unit=scale / slope,
        source=picture(one.source - black),
        denoised=picture(one.result - black),
        noise=picture(noise.level),
        attention=None if one.attention is None else Picture.of(one.attention),
        references=one.provenance.references,
        drew_on=list(one.provenance.drew_on),
        sigma_before=one.provenance.sigma,
        sigma_after=left.sigma / slope,
    )
