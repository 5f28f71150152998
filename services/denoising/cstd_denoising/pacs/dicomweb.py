"""The client of the one PACS that the settings name: QIDO-RS, WADO-RS and STOW-RS."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote

import httpx

from cstd_denoising.formats.containers import Member, boundary_of, spool, unpack
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.packing import Part, pack
from cstd_denoising.pacs.codes import PacsCode
from cstd_denoising.pacs.dicom_json import Attributes, attributes
from cstd_denoising.pacs.transport import address, http_client
from cstd_shared.errors import InvalidInput
from cstd_shared.problems import reaching

TIMEOUT = httpx.Timeout(300, connect=5)
STORED_AT_ONCE = 32 << 20
PAGE = 100  # Servers refuse a limit above their own, which can be as low as 200.
DICOM_JSON = "application/dicom+json"
AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
HAS_IT_ALREADY = (0x0111, 45070)  # The standard's "duplicate SOP instance", and Azure's.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class Receipt(NamedTuple):
    stored: set[str]
    """The SOPInstanceUIDs that the PACS says it has."""
    reasons: set[int]
    """The FailureReasons that it gave for others."""

    def refusal(self, count: int) -> str:
        reasons = ", ".join(f"{reason:04X}" for reason in sorted(self.reasons))
        why = f"FailureReason {reasons}" if reasons else "no reason"
        return f"The PACS did not store {count} of the objects, and gave {why}."


class Pacs:
    def __init__(self, url: str, authorization: str | None, limits: Limits) -> None:
        root, headers = address(url, "CSTD_PACS_URL"), {"Accept": DICOM_JSON}
        headers |= {"Authorization": authorization} if authorization else {}
        self._http = http_client(root, headers, TIMEOUT, httpx.Limits(max_keepalive_connections=0))
        self._public_root = str(root.copy_with(userinfo=b"", query=None)).rstrip("/")
        self._limits = limits

    def retrieve_url(self, *uids: str) -> str:
        """Where a study, a series or an instance can be fetched. It holds no password."""
        return f"{self._public_root}/{_path(*uids)}"

    def studies_of(self, patient: str) -> list[str]:
        """A PACS matches loosely, so these can include other patients'."""
        return list(self._search("studies", "StudyInstanceUID", PatientID=patient))

    def study_of(self, series: str) -> str:
        found = self._search("series", "SeriesInstanceUID", SeriesInstanceUID=series)
        if study := found.get(series, {}).get("StudyInstanceUID"):
            return str(study)
        raise PacsCode.NOT_IN_PACS.error("The PACS has no such series.")

    def series_of(self, study: str) -> dict[str, str]:
        """Each series' modality, by its UID."""
        found = self._search(f"{_path(study)}/series", "SeriesInstanceUID")
        return {uid: series.get("Modality") or "MR" for uid, series in found.items()}

    def header(self, study: str, series: str) -> Attributes:
        """That of one of the series' instances. It is empty if there is none."""
        listed, _ = self._list(f"{_path(study, series)}/instances", limit=1)
        if not listed:
            return {}
        instance = _uid(listed[0], "SOPInstanceUID")
        headers, _ = self._list(f"{_path(study, series, instance)}/metadata")
        return headers[0] if headers else {}

    def retrieve(self, study: str, series: str) -> list[Member]:
        file = spool()
        with (
            reaching("PACS"),
            self._http.stream("GET", _path(study, series), headers={"Accept": AS_STORED}) as answer,
        ):
            if answer.status_code == httpx.codes.NOT_FOUND:
                raise PacsCode.NOT_IN_PACS.error()
            for block in _whole(answer, "WADO-RS").iter_bytes():
                self._limits.check_bytes(file.tell() + len(block))
                file.write(block)
        file.seek(0)
        with suppress(InvalidInput):
            if found := unpack(file, self._limits, boundary_of(answer.headers.get("content-type"))):
                return [Member(f"{series}/{member.name}", member.read) for member in found[1]]
        raise PacsCode.PACS_UNAVAILABLE.error("The PACS's answer is not a whole multipart body.")

    def store(self, objects: Iterable[bytes]) -> Receipt:
        receipt, remaining = Receipt(set(), set()), iter(objects)
        for first in remaining:
            body = pack("multipart", _some(chain([first], remaining)))
            with reaching("PACS"):
                response = self._http.post("studies", content=body.blocks(), headers=body.headers)
            stored, reasons = _receipt(response)
            receipt.stored.update(stored)
            receipt.reasons.update(reasons)
        return receipt

    def _search(self, path: str, key: str, **query: str) -> dict[str, Attributes]:
        """Every match, by its `key`. A PACS can cut a page short without saying so."""
        found: dict[str, Attributes] = {}
        offset = 0
        while len(found) <= self._limits.max_frames:
            page, warned = self._list(path, **query, limit=PAGE, offset=offset)
            known, offset = len(found), offset + len(page)
            found |= {_uid(match, key): match for match in page}
            if len(found) > known:
                continue
            if page and (warned or len(page) == PAGE):  # It ignores the offset, and has more.
                break
            return found
        raise PacsCode.PACS_INCOMPLETE.error("The PACS's QIDO-RS pages do not come to an end.")

    def _list(self, path: str, **query: str | int) -> tuple[list[Attributes], bool]:
        """The answer's items, and whether it warns that there are more."""
        with reaching("PACS"):
            response = self._http.get(path, params=query)
        if response.status_code == httpx.codes.NOT_FOUND:
            return [], False
        _whole(response, "WADO-RS" if path.endswith("metadata") else "QIDO-RS")
        with suppress(*MALFORMED):
            items = response.json() if response.content else []
            return [attributes(item) for item in items], "warning" in response.headers
        raise PacsCode.PACS_UNAVAILABLE.error("The PACS's answer is not DICOM JSON.")


def _path(*uids: str) -> str:
    levels = zip(("studies", "series", "instances"), uids, strict=False)
    return "/".join(f"{level}/{quote(uid, safe='')}" for level, uid in levels)


def _uid(match: Attributes, key: str) -> str:
    if uid := match.get(key):
        return str(uid)
    raise PacsCode.PACS_UNAVAILABLE.error(f"The PACS answered QIDO-RS without a {key}.")


def _some(objects: Iterator[bytes]) -> Iterator[Part]:
    size = 0
    for content in objects:
        yield Part("", "application/dicom", content)
        size += len(content)
        if size >= STORED_AT_ONCE:
            return


def _receipt(response: httpx.Response) -> Receipt:
    """An error's body can list stored instances too."""
    if response.status_code in (200, 202, 400, 409):
        with suppress(*MALFORMED):
            answer = attributes(response.json())
            stored = answer.get("ReferencedSOPSequence", [])
            receipt = Receipt({item["ReferencedSOPInstanceUID"] for item in stored}, set())
            for item in answer.get("FailedSOPSequence", []):
                reason = int(item.get("FailureReason") or 0)
                if reason in HAS_IT_ALREADY:
                    receipt.stored.add(item["ReferencedSOPInstanceUID"])
                elif reason:
                    receipt.reasons.add(reason)
            return receipt
    detail = f"The PACS answered STOW-RS with status {response.status_code} and no DICOM JSON."
    raise PacsCode.PACS_UNAVAILABLE.error(detail)


def _whole(response: httpx.Response, service: str) -> httpx.Response:
    answered = f"The PACS answered {service} with status {response.status_code}"
    if response.status_code == httpx.codes.PARTIAL_CONTENT:
        raise PacsCode.PACS_INCOMPLETE.error(f"{answered}: it left something out.")
    if not response.is_success:
        raise PacsCode.PACS_UNAVAILABLE.error(f"{answered}.")
    return response
