"""Sorts files into series by their headers alone."""

import gzip
import io
from collections.abc import Iterable
from typing import NamedTuple

from cstd_denoising.formats.containers import GZIP, Member
from cstd_denoising.formats.dicom.header import inflated_size, is_dicom, parse, text
from cstd_denoising.formats.limits import Limits, ends_request, parsing
from cstd_denoising.formats.names import with_companions
from cstd_shared.errors import CstdError


class Identity(NamedTuple):
    """Empty for what is not DICOM."""

    patient: str = ""
    study: str = ""
    series: str = ""
    sop_class: str = ""
    instance: str = ""


class Series(NamedTuple):
    name: str
    """Its SeriesInstanceUID, or the name of its one image file."""
    members: list[Member]
    """An image's sidecars or its .hdr come after it."""


def identify(member: Member, limits: Limits) -> Identity:
    try:
        with parsing("file"):
            return _identity(member, limits)
    except CstdError as error:
        if ends_request(error):
            raise
        return Identity()  # Reading it in full will name the fault.


def _identity(member: Member, limits: Limits) -> Identity:
    content = member.read()
    if content.startswith(GZIP):
        start = gzip.GzipFile(fileobj=io.BytesIO(content)).read(132 + 1)
        content = member.plain(limits)[0] if is_dicom(start) else b""
    if not is_dicom(content):
        return Identity()
    member.charge(inflated_size(content, limits), limits)
    dataset = parse(content, limits, pixels=False)
    uids = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
    return Identity(*(text(dataset, keyword) for keyword in ("PatientID", *uids)))


def group(members: Iterable[Member], limits: Limits) -> list[Series]:
    found: dict[tuple[str, ...], Series] = {}
    for member, companions in with_companions(members).items():
        identity = identify(member, limits)
        name = identity.series or member.name
        key = (identity.patient, identity.study, name)
        found.setdefault(key, Series(name, [])).members.extend([member, *companions.values()])
    return list(found.values())
