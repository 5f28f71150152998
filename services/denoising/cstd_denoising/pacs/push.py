"""STOW-RS: an instance is acknowledged only when the PACS has it, and its result."""

from collections.abc import Iterator
from typing import Any

from pydicom import Dataset

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.series import Identity, identify
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pipeline import Pipeline

PROCESSING_FAILURE, CANNOT_UNDERSTAND, OTHER_STUDY = 0x0110, 0xC000, 0xC409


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
    failures = {m: CANNOT_UNDERSTAND for m, identity in identities.items() if not identity.instance}
    failures |= {
        m: OTHER_STUDY for m in members if study and identities[m].study not in (study, "")
    }
    needed: dict[Member, set[str]] = {m: set() for m in members if m not in failures}

    def objects() -> Iterator[bytes]:
        for member, entry, result, _ in pipeline.denoise(list(needed), options, Timing()):
            if entry.code == "unreadable":
                failures[member] = CANNOT_UNDERSTAND
                continue
            if with_sources:
                needed[member].add(identities[member].instance)
                yield member.read()
            if result and entry.result_uid:
                needed[member].add(entry.result_uid)
                yield result.content

    stored = pacs.store(objects())
    failures |= {member: PROCESSING_FAILURE for member, uids in needed.items() if uids - stored}
    status = 409 if len(failures) == len(members) else 202 if failures else 200
    return status, _answer(identities, failures)


def _answer(identities: dict[Member, Identity], failures: dict[Member, int]) -> dict[str, Any]:
    answer = Dataset()
    answer.RetrieveURL, answer.ReferencedSOPSequence = None, []
    for member, identity in identities.items():
        item, sequence = Dataset(), "OtherFailuresSequence"
        if identity.instance:
            item.ReferencedSOPClassUID = identity.sop_class
            item.ReferencedSOPInstanceUID = identity.instance
            sequence = "FailedSOPSequence" if member in failures else "ReferencedSOPSequence"
        if member in failures:
            item.FailureReason = failures[member]
        answer.setdefault(sequence, []).value.append(item)
    return answer.to_json_dict()
