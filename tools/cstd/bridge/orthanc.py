"""The part of Orthanc's REST API that the bridge uses. An `id_` is Orthanc's own, not a UID."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from pydantic import SecretStr

from cstd_denoising.pacs.dicom_json import Attributes
from cstd_denoising.pacs.transport import address, http_client
from cstd_shared.errors import NotFound, Unavailable
from cstd_shared.problems import reaching
from cstd_shared.settings import Environment

TIMEOUT = httpx.Timeout(600, connect=5)
PAGE = 1000
USER = "cstd"
DOWN, MISSING, FORWARD_FAILED = "orthanc_unavailable", "not_in_orthanc", "forward_failed"
NETWORK_PROTOCOL_ERROR = 9
IDENTIFIERS = re.compile(r"\d+(\.\d+){4,}|[0-9a-f]{8}(-[0-9a-f]{8}){4}")


class Credentials(Environment):
    """The password has no option, since a command line shows in the process list."""

    orthanc_password: SecretStr | None = None


class Change(NamedTuple):
    number: int
    kind: str
    id_: str
    time: str
    """As YYYYMMDDThhmmss."""


class Series(NamedTuple):
    id_: str
    uid: str
    study: str
    modality: str
    instances: list[str]
    stable: bool


class Orthanc:
    def __init__(self, url: str) -> None:
        root = address(url, "Orthanc's address")
        if password := Credentials().orthanc_password:
            # httpx would take a % and two digits in it for an escape.
            escaped = quote(password.get_secret_value(), safe="")
            root = root.copy_with(username=root.username or USER, password=escaped)
        limits = httpx.Limits(keepalive_expiry=0.5)  # Orthanc hangs up after a second.
        self._http = http_client(root, {}, TIMEOUT, limits)

    def changes(self, since: int) -> list[Change]:
        """The next page of those after `since`. Deleting a resource deletes its changes too."""
        page = self._json("GET", f"changes?since={since}&limit={PAGE}")
        return [Change(c["Seq"], c["ChangeType"], c["ID"], c["Date"]) for c in page["Changes"]]

    def has_counted_to(self, number: int) -> bool:
        return int(self._json("GET", f"changes?since={number}&limit=1")["Last"]) >= number

    def parent(self, instance: str) -> str | None:
        with suppress(NotFound):
            return str(self._json("GET", f"instances/{instance}")["ParentSeries"])
        return None

    def series(self, id_: str) -> Series | None:
        with suppress(NotFound):
            return _series(self._json("GET", f"series/{id_}"))
        return None

    def of_study(self, series: Series) -> list[Series]:
        return sorted(map(_series, self._json("GET", f"studies/{series.study}/series")))

    def of_patient(self, series: Series) -> list[Series]:
        """All with that PatientID: Orthanc does not tell issuers apart."""
        patient = self._json("GET", f"studies/{series.study}")["ParentPatient"]
        return sorted(map(_series, self._json("GET", f"patients/{patient}/series")))

    def header(self, instance: str) -> Attributes:
        """Unlike Orthanc's index, it is up to date after a correction."""
        path = f"instances/{instance}/tags?simplify&ignore-length=DerivationDescription"
        return dict(self._json("GET", path))

    def calling_ae(self, instance: str) -> str:
        return str(self._json("GET", f"instances/{instance}/metadata?expand").get("RemoteAET", ""))

    def lookup(self, uid: str) -> set[str]:
        return {found["ID"] for found in self._json("POST", "tools/lookup", uid.encode())}

    def file(self, instance: str) -> bytes:
        return _checked(self._send("GET", f"instances/{instance}/file")).content

    def store(self, content: bytes) -> tuple[str, str]:
        """The ids of the instance and of its series."""
        stored = self._json("POST", "instances", content)
        if stored["Status"] not in ("Success", "AlreadyStored"):
            raise Unavailable(DOWN, f"Orthanc did not store a result: {stored['Status']}.")
        return stored["ID"], stored["ParentSeries"]

    def delete(self, instance: str) -> None:
        with suppress(NotFound):
            _checked(self._send("DELETE", f"instances/{instance}"))

    def forward(self, modality: str, instances: list[str]) -> None:
        response = self._send("POST", f"modalities/{modality}/store", json={"Resources": instances})
        if response.is_success:
            return
        if _fault(response).get("OrthancStatus") == NETWORK_PROTOCOL_ERROR:
            raise Unavailable(FORWARD_FAILED, f"The C-STORE to {modality} failed. {_why(response)}")
        raise Unavailable(DOWN, f"Orthanc cannot forward to {modality}. {_why(response)}")

    def _json(self, method: str, path: str, content: bytes | None = None) -> Any:
        try:
            return _checked(self._send(method, path, content)).json()
        except ValueError:
            raise Unavailable(DOWN, "What answers at Orthanc's address is no Orthanc.") from None

    def _send(
        self, method: str, path: str, content: bytes | None = None, json: Any = None
    ) -> httpx.Response:
        with reaching("Orthanc server"):
            return self._http.request(method, path, content=content, json=json)


def _series(found: dict[str, Any]) -> Series:
    tags = found["MainDicomTags"]
    return Series(
        found["ID"],
        tags["SeriesInstanceUID"],
        found["ParentStudy"],
        tags.get("Modality", "").strip(),
        sorted(found["Instances"]),
        found["IsStable"],
    )


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    detail = f"Orthanc answered with status {response.status_code}."
    if response.status_code == httpx.codes.NOT_FOUND:
        raise NotFound(MISSING, detail)
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise Unavailable(DOWN, f"{detail} Check the user's name and CSTD_ORTHANC_PASSWORD.")
    raise Unavailable(DOWN, f"{detail} {_fault(response).get('OrthancError', '')}".strip())


def _fault(response: httpx.Response) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(response.json())
    return {}


def _why(response: httpx.Response) -> str:
    """Orthanc's own account of a failed C-STORE, which can name the instance."""
    fault = _fault(response)
    told = fault.get("Details") or fault.get("OrthancError") or f"Status {response.status_code}"
    return IDENTIFIERS.sub("...", f"{told}.")
