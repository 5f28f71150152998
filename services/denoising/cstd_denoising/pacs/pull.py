"""Fetches a study or a series from the PACS, and stores its denoised images there."""

from collections.abc import Iterator

from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.pacs.codes import PacsCode
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.reports import Entry, Report


def pull(
    pipeline: Pipeline, pacs: Pacs, study: str, series: str | None, options: Options
) -> Report:
    modalities = {series: "MR"} if series else pacs.series_of(study)
    guide = pacs.retrieve(study, options.guide_series) if options.guide_series else []
    entries: list[Entry] = []

    def results() -> Iterator[bytes]:
        for uid, modality in modalities.items():
            if modality != "MR":
                entries.append(
                    Entry.rejecting(uid, DicomCode.NOT_MR.error("The series is not MR."))
                )
            elif uid != options.guide_series:
                members = pacs.retrieve(study, uid) + guide
                for outcome in pipeline.denoise(members, options, Timing()):
                    if outcome.entry.status != "guide":
                        entries.append(outcome.entry.model_copy(update={"output": None}))
                    if outcome.result:
                        yield outcome.result.content

    stored = pacs.store(results())
    if missing := {entry.result_uid for entry in entries if entry.result_uid} - stored:
        raise PacsCode.PACS_REFUSED.error(f"The PACS did not store {len(missing)} of the results.")
    entries += [Entry(name=member.name, status="guide") for member in guide]
    return Report(model=pipeline.model, entries=entries)
