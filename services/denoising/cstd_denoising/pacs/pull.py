"""Fetches a study or a series from the PACS, and stores its denoised images there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.dicom.codes import DicomCode
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.pacs.codes import PacsCode
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pacs.priors import Profile, best_priors, blames_prior
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.reports import Entry, Report
from cstd_denoising.results import Outcome
from cstd_shared.errors import CstdError
from cstd_shared.logs import described, digest, log_event


def pull(
    pipeline: Pipeline, pacs: Pacs, study: str, series: str | None, options: Options
) -> Report:
    listed = {series: "MR"} if series else pacs.series_of(study)
    if not listed:
        raise PacsCode.NOT_IN_PACS.error("The PACS has no such study.")
    helping = () if series else (options.guide_series, options.prior_series)
    source = PulledStudy(pipeline, pacs, study, options)
    entries: list[Entry] = []
    others: dict[str, Entry] = {}

    def results() -> Iterator[bytes]:
        for uid, modality in listed.items():
            if modality != "MR":
                error = DicomCode.NOT_MR.error("The series is not MR.")
                entries.append(Entry.rejecting(uid, error))
            elif uid not in helping:
                for outcome in source.denoised(uid):
                    if outcome.entry.status in ("guide", "prior"):
                        others[outcome.entry.name] = outcome.entry
                    else:
                        entries.append(outcome.entry.model_copy(update={"output": None}))
                    if outcome.result:
                        yield outcome.result.content

    receipt = pacs.store(results())
    if missing := {entry.result_uid for entry in entries if entry.result_uid} - receipt.stored:
        raise PacsCode.PACS_REFUSED.error(receipt.refusal(len(missing)))
    return Report(model=pipeline.model, entries=[*entries, *others.values()])


@dataclass
class PulledStudy:
    """Fetches what the series of one study have in common only once."""

    pipeline: Pipeline
    pacs: Pacs
    uid: str
    options: Options
    _exams: dict[str, list[Profile]] = field(default_factory=dict)

    def denoised(self, series: str) -> Iterator[Outcome]:
        members = self._fetched(series)
        if series != self.options.guide_series:
            members += self._guide
        if self.options.prior == "auto":
            own = self._profile(self.uid, series)
            for prior in best_priors(own, self._other_series(own.patient)):
                try:
                    files = self.pacs.retrieve(prior.study, prior.series)
                    return self._begun(members + files, prior.series)
                except CstdError as error:
                    if not blames_prior(error):
                        raise
        elif self.options.prior not in (None, series):
            prior, files = self._named_prior
            if not self._profile(self.uid, series).same_patient(prior):
                detail = "The prior's PatientID, its issuer or the birth date is not the series'."
                raise ExamCode.PRIOR_OTHER_PATIENT.error(detail)
            members += files
        return self._begun(members, self.options.prior)

    def _fetched(self, series: str) -> list[Member]:
        """The pipeline logs each series, but never sees one that cannot be fetched."""
        try:
            return self.pacs.retrieve(self.uid, series)
        except CstdError as error:
            log_event("series", series=digest(series), failure=described(error))
            raise

    def _begun(self, members: list[Member], prior: str | None) -> Iterator[Outcome]:
        """The pipeline has accepted the prior by the time that it gives its first outcome."""
        options = self.options.model_copy(update={"prior": prior})
        outcomes = self.pipeline.denoise(members, options, Timing())
        first = next(outcomes, None)
        return chain([first] if first else [], outcomes)

    @cached_property
    def _guide(self) -> list[Member]:
        guide = self.options.guide_series
        return self.pacs.retrieve(self.uid, guide) if guide else []

    @cached_property
    def _named_prior(self) -> tuple[Profile, list[Member]]:
        series = str(self.options.prior_series)
        study = self.pacs.study_of(series)
        return self._profile(study, series), self.pacs.retrieve(study, series)

    def _other_series(self, patient: str) -> Iterator[Profile]:
        if patient not in self._exams:
            self._exams[patient] = [
                self._profile(study, series)
                for study in self.pacs.studies_of(patient)
                if study != self.uid
                for series, modality in self.pacs.series_of(study).items()
                if modality == "MR"
            ]
        yield from self._exams[patient]

    def _profile(self, study: str, series: str) -> Profile:
        return Profile.of(self.pacs.header(study, series))
