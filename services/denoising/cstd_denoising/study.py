"""Several series in one request, of which one can be the guide of the others."""

from collections.abc import Iterator

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Scan
from cstd_denoising.formats.series import Series, group
from cstd_denoising.options import Options
from cstd_denoising.pipeline import Outcome, Pipeline
from cstd_denoising.reports import Entry
from cstd_denoising.timing import Timing
from cstd_shared.errors import InvalidInput


def denoise_all(
    pipeline: Pipeline, members: list[Member], options: Options, timing: Timing
) -> Iterator[Outcome]:
    with timing("decode"):
        found = group(members, pipeline.limits) if len(members) != 1 else [Series("", "", members)]
        guides = [series for series in found if series.name == options.guide_series]
        guide = _read_guide(pipeline, guides) if options.guide_series else None
    for series in found:
        if series in guides:
            yield from (Outcome(m, Entry(name=m.name, status="guide")) for m in series.members)
        else:
            yield from pipeline.denoise(series, options, timing, guide)


def _read_guide(pipeline: Pipeline, guides: list[Series]) -> list[Scan]:
    members = [member for series in guides for member in series.members]
    scans, rejected = read_series(members, pipeline.limits, force=True)
    if not scans:
        cause = next(map(str, rejected.values()), "No series or file in the body has that name.")
        raise InvalidInput("guide_unusable", f"The guide cannot be used. {cause}")
    return list(scans.values())
