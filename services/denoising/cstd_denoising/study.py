"""Several series in one request, of which one can be the guide of the others."""

from collections.abc import Iterator
from typing import NamedTuple

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Scan
from cstd_denoising.formats.series import group
from cstd_denoising.options import Options
from cstd_denoising.pipeline import Outcome, Pipeline
from cstd_denoising.reports import Entry
from cstd_denoising.timing import Timing
from cstd_shared.errors import InvalidInput


class Study(NamedTuple):
    series: list[list[Member]]
    guide_files: list[Member]
    guide: list[Scan] | None


def sort(members: list[Member], options: Options, limits: Limits) -> Study:
    if len(members) == 1 and not options.guide_series:
        return Study([members], [], None)
    found = group(members, limits)
    series = [one.members for one in found if one.name != options.guide_series]
    files = [member for one in found if one.name == options.guide_series for member in one.members]
    if not options.guide_series:
        return Study(series, [], None)
    scans, rejected = read_series(files, limits, force=True)
    if not scans:
        cause = next(map(str, rejected.values()), "No series or file in the body has that name.")
        raise InvalidInput("guide_unusable", f"The guide cannot be used. {cause}")
    return Study(series, files, list(scans.values()))


def denoise_all(
    pipeline: Pipeline, members: list[Member], options: Options, timing: Timing
) -> Iterator[Outcome]:
    with timing("decode"):
        study = sort(members, options, pipeline.limits)
    for files in study.series:
        yield from pipeline.denoise(files, study.guide, options, timing)
    yield from (Outcome(m, Entry(name=m.name, status="guide")) for m in study.guide_files)
    timing.publish()
