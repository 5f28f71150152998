"""STOW-RS: an instance is acknowledged only when the PACS has it, and any result that is due."""

from collections.abc import Iterator
from typing import Any

from pydicom import Dataset

from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.series import Identity, identify
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pipeline import Pipeline
from cstd_shared.errors import TooLarge
from cstd_shared.logs import log

# FailureReasons (PS3.18 I.2.2).
PROCESSING_FAILURE, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0110, 0xA700, 0xC000
CANNOT_DENOISE, OTHER_STUDY = 0xC001, 0xC409


def push(
    pipeline: Pipeline,
    pacs: Pacs,
    members: list[Member],
    options: Options,
    study: str | None,
    *,
    with_sources: bool,
) -> tuple[int, dict[str, Any]]:
    """The status and the DICOM JSON of the answer (PS3.18 10.5.3)."""
    identities = {member: identify(member, pipeline.limits) for member in members}
    unstored = {m: CANNOT_UNDERSTAND for m, identity in identities.items() if not identity.instance}
    unstored |= {
        m: OTHER_STUDY for m in members if study and identities[m].study not in (study, "")
    }
    without_result: dict[Member, int] = {}
    needed: dict[Member, set[str]] = {m: set() for m in members if m not in unstored}

    def objects() -> Iterator[bytes]:
        for outcome in pipeline.denoise(list(needed), options, Timing()):
            member, entry = outcome.member, outcome.entry
            if entry.code == str(FileCode.UNREADABLE):
                unstored[member] = CANNOT_UNDERSTAND
                continue
            if entry.status == "refused":  # It is still stored: the PACS may well read it.
                too_large = isinstance(outcome.error, TooLarge)
                without_result[member] = OUT_OF_RESOURCES if too_large else CANNOT_DENOISE
            if with_sources:
                needed[member].add(identities[member].instance)
                yield member.read()
            if outcome.result and entry.result_uid:
                needed[member].add(entry.result_uid)
                yield outcome.result.content

    receipt = pacs.store(objects())
    if missing := {m: lacking for m, uids in needed.items() if (lacking := uids - receipt.stored)}:
        log.warning(receipt.refusal(sum(map(len, missing.values()))))
        unstored |= dict.fromkeys(missing, PROCESSING_FAILURE)
    failures = without_result | unstored
    status = 409 if len(unstored) == len(members) else 202 if failures else 200
    return status, _answer(pacs, identities, failures)


def _answer(
    pacs: Pacs, identities: dict[Member, Identity], failures: dict[Member, int]
) -> dict[str, Any]:
    """Its URLs are the PACS's, since nothing is kept here."""
    answer = Dataset()
    studies = {identity.study for m, identity in identities.items() if m not in failures} - {""}
    answer.RetrieveURL = pacs.retrieve_url(*studies) if len(studies) == 1 else None
    answer.ReferencedSOPSequence = []
    for member, identity in identities.items():
        item, sequence = Dataset(), "OtherFailuresSequence"
        if identity.instance:
            item.ReferencedSOPClassUID = identity.sop_class
            item.ReferencedSOPInstanceUID = identity.instance
            sequence = "FailedSOPSequence" if member in failures else "ReferencedSOPSequence"
        if member in failures:
            item.FailureReason = failures[member]
        else:
            uids = (identity.study, identity.series, identity.instance)
            item.RetrieveURL = pacs.retrieve_url(*uids) if all(uids) else None
        answer.setdefault(sequence, []).value.append(item)
    return answer.to_json_dict()
