"""The client of the one PACS that the settings name: QIDO-RS, WADO-RS and STOW-RS."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import httpx

from cstd_denoising.formats.containers import Member, boundary_of, spool, unpack
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.packing import Part, pack
from cstd_denoising.pacs.codes import PacsCode
from cstd_shared.errors import InvalidInput
from cstd_shared.problems import reaching

TIMEOUT = httpx.Timeout(300, connect=5)
STORED_AT_ONCE = 32 << 20
DICOM_JSON = "application/dicom+json"
AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
SERIES_UID, MODALITY, STORED, INSTANCE_UID = "0020000E", "00080060", "00081199", "00081155"


class Pacs:
    def __init__(self, url: str, authorization: str | None, limits: Limits) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"Accept": DICOM_JSON}
            | ({"Authorization": authorization} if authorization else {}),
            timeout=TIMEOUT,
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self._limits = limits

    def series_of(self, study: str) -> dict[str, str]:
        """Each series' modality, by its UID."""
        with reaching("PACS"):
            response = _successful(self._http.get(f"studies/{study}/series"))
        with suppress(ValueError, LookupError, TypeError):
            listed = response.json() if response.content else []
            if not listed:
                raise PacsCode.NOT_IN_PACS.error("The PACS has no such study.")
            return {
                series[SERIES_UID]["Value"][0]: series.get(MODALITY, {}).get("Value", ["MR"])[0]
                for series in listed
            }
        raise PacsCode.PACS_UNAVAILABLE.error("The PACS's answer is not DICOM JSON.")

    def retrieve(self, study: str, series: str) -> list[Member]:
        path, file = f"studies/{study}/series/{series}", spool()
        with (
            reaching("PACS"),
            self._http.stream("GET", path, headers={"Accept": AS_STORED}) as response,
        ):
            for block in _successful(response).iter_bytes():
                self._limits.check_bytes(file.tell() + len(block))
                file.write(block)
        file.seek(0)
        with suppress(InvalidInput):
            if found := unpack(
                file, self._limits, boundary_of(response.headers.get("content-type"))
            ):
                return [Member(f"{series}/{member.name}", member.read) for member in found[1]]
        raise PacsCode.PACS_UNAVAILABLE.error("The PACS's answer is not a whole multipart body.")

    def store(self, objects: Iterable[bytes]) -> set[str]:
        """The SOPInstanceUIDs that the PACS says it has stored."""
        stored: set[str] = set()
        remaining = iter(objects)
        for first in remaining:
            body = pack("multipart", _some(chain([first], remaining)))
            with reaching("PACS"):
                response = self._http.post("studies", content=body.blocks(), headers=body.headers)
            stored |= _stored(response)
        return stored


def _some(objects: Iterator[bytes]) -> Iterator[Part]:
    size = 0
    for content in objects:
        yield Part("", "application/dicom", content)
        size += len(content)
        if size >= STORED_AT_ONCE:
            return


def _stored(response: httpx.Response) -> set[str]:
    """An error's body can list stored instances too."""
    if response.status_code in (200, 202, 400, 409):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            items = response.json().get(STORED, {}).get("Value", [])
            return {item[INSTANCE_UID]["Value"][0] for item in items}
    detail = f"The PACS answered STOW-RS with status {response.status_code} and no DICOM JSON."
    raise PacsCode.PACS_UNAVAILABLE.error(detail)


def _successful(response: httpx.Response) -> httpx.Response:
    if response.status_code == httpx.codes.NOT_FOUND:
        raise PacsCode.NOT_IN_PACS.error()
    if not response.is_success:
        raise PacsCode.PACS_UNAVAILABLE.error(f"The PACS answered with {response.status_code}.")
    return response
