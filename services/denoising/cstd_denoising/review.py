"""What the denoiser does to each slice, for a person to look at."""

from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.series import group
from cstd_denoising.formats.stacks import Stack, arrange
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.engine import Engine
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.metrics import Timing, log_series
from cstd_denoising.options import ReviewOptions
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.exams import sort_study
from cstd_denoising.reports import Entry
from cstd_denoising.results import DenoisedSeries, DenoisedSlice, Provenance
from cstd_denoising.views import Announced, SeriesView, Skipped, SliceView, Start, View
from cstd_shared.errors import CstdError
from cstd_shared.schemas import Picture

LARGEST_HALF = 6e4


class Place(NamedTuple):
    """In this order, because the volumes of a 4-D series are denoised together at each position."""

    position: int
    volume: int


def review(pipeline: Pipeline, members: list[Member], options: ReviewOptions) -> Iterator[View]:
    timing = Timing()
    with timing("decode"):
        study = sort_study(members, options, pipeline.limits)
        contents = [_announced(files, pipeline.limits) for files in study.series]
    yield Start(model=pipeline.model, series=len(contents), contents=contents)
    select = _middle if options.slices == "middle" else places_of
    places: dict[Frame, Place] = {}

    def chosen(stacks: list[Stack]) -> list[Frame]:
        places.update(select(stacks))
        return list(places)

    for announced, files in zip(contents, study.series, strict=True):
        with log_series(files, pipeline.model, options, pipeline.limits) as entries:
            try:
                series = pipeline.denoise_series(files, study, options, timing, chosen)
                entries += [outcome.entry for outcome in series.rejected]
                yield from (Skipped(entry=entry) for entry in entries)
                if series.scans:
                    views = _series(pipeline.engine, announced.name, series, places, timing)
                    entries += yield from views
            except CstdError as error:  # The status has been sent.
                told = {entry.name for entry in entries}
                rest = [Entry.rejecting(f.name, error) for f in files if f.name not in told]
                entries += rest
                yield from (Skipped(entry=entry) for entry in rest)
        places.clear()


def places_of(stacks: list[Stack]) -> dict[Frame, Place]:
    """Stacks that lie on each other are volumes, and others follow each other as slices."""
    counts: Counter[Hashable] = Counter()
    spots = {frame: _spot(frame, stack, counts) for stack in stacks for frame in stack.frames}
    # No one volume need have every position, so a frame from each is arranged anew.
    fullest = sorted(stacks, key=lambda stack: -len(stack.frames))
    one_each = {spots[frame]: frame for stack in reversed(fullest) for frame in stack.frames}
    in_order = (frame for stack in arrange(one_each.values()) for frame in stack.frames)
    positions = {spots[frame]: n for n, frame in enumerate(in_order)}
    volumes: Counter[Hashable] = Counter()
    places = {}
    for stack in stacks:
        volume = max(volumes[spots[frame]] for frame in stack.frames)
        for frame in stack.frames:
            spot = spots[frame]
            places[frame], volumes[spot] = Place(positions[spot], volume), volume + 1
    return dict(sorted(places.items(), key=itemgetter(1)))


def _spot(frame: Frame, stack: Stack, counts: Counter[Hashable]) -> Hashable:
    """Where it lies: its corners, and its rank among its volume's frames that these leave alike."""
    volume: Hashable = (frame.layout.stack, frame.layout.echo)
    corners: Hashable = None
    if frame.geometry is not None:
        origin, down, right = frame.geometry
        points = [origin, origin + frame.shape[0] * down, origin + frame.shape[1] * right]
        volume, corners = stack, tuple(np.round(points, 1).flat)
    counts[volume, corners] += 1
    return corners, counts[volume, corners]


def _middle(stacks: list[Stack]) -> dict[Frame, Place]:
    first = [frame for frame, place in places_of(stacks).items() if place.volume == 0]
    return {first[len(first) // 2]: Place(0, 0)}


def _announced(files: list[Member], limits: Limits) -> Announced:
    [series] = group(files[:1], limits)
    return Announced(name=series.name, file=files[0].name, files=len(files))


def _series(
    engine: Engine, name: str, series: DenoisedSeries, places: dict[Frame, Place], timing: Timing
) -> Generator[View, None, list[Entry]]:
    """Returns the entries of the files that it showed."""
    members, first = {scan: m for m, scan in series.scans.items()}, series.frames[0].scan
    yield SeriesView(
        label=first.description or members[first].name,
        name=name,
        files=len(members),
        slices=len(series.frames),
        positions=max(place.position for place in places.values()) + 1,
        volumes=max(place.volume for place in places.values()) + 1,
        retrieval=series.retrieval,
        prior=series.prior,
        taken_for=series.kind,
    )
    scale = max(series.noise[frame].scale.peak for frame in series.frames)
    shown: defaultdict[Member, list[Provenance]] = defaultdict(list)
    for one in timing.each("network", series.slices):
        member = members[one.frame.scan]
        shown[member].append(one.provenance)
        yield _slice(engine, one, series.noise[one.frame], scale, member.name, places[one.frame])
    return [series.entry(member, slices) for member, slices in shown.items()]


def _slice(
    engine: Engine, one: DenoisedSlice, noise: Estimate, scale: float, name: str, place: Place
) -> SliceView:
    def picture(pixels: Pixels) -> Picture:
        return Picture.of((pixels / np.float32(scale)).clip(-LARGEST_HALF, LARGEST_HALF))

    geometry, slope = one.frame.geometry, abs(one.frame.layout.slope)
    height, width = (1, 1) if geometry is None else np.linalg.norm(geometry[1:], axis=1)
    [left], black = engine.estimate([one.result]), np.float32(noise.scale.black)
    check = one.provenance.check
    return SliceView(
        name=name,
        position=place.position,
        volume=place.volume,
        aspect=height / width,
        unit=scale / slope,
        source=picture(one.source - black),
        denoised=picture(one.result - black),
        noise=picture(noise.level),
        attention=None if one.attention is None else Picture.of(one.attention),
        prior=None if one.prior is None else Picture.of(one.prior),
        references=one.provenance.references,
        drew_on=list(one.provenance.drew_on),
        sigma_before=one.provenance.sigma,
        sigma_after=left.sigma / slope,
        shift=check.shift,
        residual=check.residual,
        held_back=100 * check.held_back_share,
    )
