"""Fetches a study or a series from the PACS, and stores its denoised images there."""

from collections.abc import Iterator

from cstd_denoising.options import Options
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.reports import Entry, Report
from cstd_denoising.study import denoise_all
from cstd_denoising.timing import Timing
from cstd_shared.errors import PassedOver, Unavailable


def pull(
    pipeline: Pipeline, pacs: Pacs, study: str, series: str | None, options: Options
) -> Report:
    modalities = {series: "MR"} if series else pacs.series_of(study)
    guide = pacs.retrieve(study, options.guide_series) if options.guide_series else []
    entries: list[Entry] = []

    def results() -> Iterator[bytes]:
        for uid, modality in modalities.items():
            if modality != "MR":
                entries.append(Entry.rejecting(uid, PassedOver("not_mr", "The series is not MR.")))
            elif uid != options.guide_series:
                members = pacs.retrieve(study, uid) + guide
                for outcome in denoise_all(pipeline, members, options, Timing()):
                    if outcome.entry.status != "guide":
                        entries.append(outcome.entry.model_copy(update={"output": None}))
                    if outcome.result:
                        yield outcome.result.content

    stored = pacs.store(results())
    if missing := {entry.result_uid for entry in entries if entry.result_uid} - stored:
        raise Unavailable("pacs_refused", f"The PACS did not store {len(missing)} of the results.")
    entries += [Entry(name=member.name, status="guide") for member in guide]
    return Report(model=pipeline.model, entries=entries)
