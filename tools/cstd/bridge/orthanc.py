"""The part of Orthanc's REST API that the bridge uses."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import httpx

from cstd.bridge.rules import Facts
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.scan import MARK
from cstd_shared.errors import NotFound, Unavailable
from cstd_shared.problems import reaching

TIMEOUT = httpx.Timeout(600, connect=5)
PAGE = 1000


class Gone(NotFound):
    """The series itself, so that no retry can help."""


class Changes(NamedTuple):
    grown_series: list[str]
    last: int
    done: bool


class Orthanc:
    def __init__(self, url: str) -> None:
        self._http = httpx.Client(
            base_url=url,
            timeout=TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=0.5),  # Orthanc hangs up after a second.
        )

    def changes(self, since: int) -> Changes:
        page = self._call("GET", f"changes?since={since}&limit={PAGE}").json()
        # Not StableSeries: Orthanc never reports that for a series that settles across a restart.
        series = []
        for change in page["Changes"]:
            if change["ChangeType"] == "NewInstance":
                with suppress(NotFound):
                    series.append(
                        self._call("GET", f"instances/{change['ID']}").json()["ParentSeries"]
                    )
        return Changes(series, page["Last"], page["Done"])

    def stable_series(self, id_: str) -> Facts | None:
        try:
            series = self._call("GET", f"series/{id_}").json()
        except NotFound as error:
            raise Gone("series_deleted", "It has been deleted from Orthanc.") from error
        if not series["IsStable"]:
            return None
        tags, first = series["MainDicomTags"], min(series["Instances"])
        metadata = self._call("GET", f"instances/{first}/metadata?expand").json()
        header = self._call("GET", f"instances/{first}/simplified-tags").json()
        return Facts(
            tags["SeriesInstanceUID"],
            series["ParentStudy"],
            tags.get("Modality", "").strip(),
            tags.get("SeriesDescription", "").strip(),
            tags.get("BodyPartExamined", "").strip(),
            metadata.get("RemoteAET", ""),
            sorted(series["Instances"]),
            str(header.get("DerivationDescription")).startswith(MARK),
        )

    def stable_study(self, id_: str) -> list[Facts] | None:
        study = self._call("GET", f"studies/{id_}").json()
        if not study["IsStable"]:
            return None
        return [
            facts for series in sorted(study["Series"]) if (facts := self.stable_series(series))
        ]

    def files(self, series: Facts) -> list[Member]:
        return [Member(id_, partial(self._file, id_)) for id_ in series.instances]

    def store(self, content: bytes) -> str:
        return str(self._call("POST", "instances", content=content).json()["ID"])

    def forward(self, modality: str, instances: list[str]) -> None:
        try:
            self._call("POST", f"modalities/{modality}/store", json={"Resources": instances})
        except NotFound as error:
            raise Unavailable("no_modality", f"Orthanc knows no modality {modality}.") from error

    def _file(self, id_: str) -> bytes:
        return self._call("GET", f"instances/{id_}/file").content

    def _call(
        self, method: str, path: str, content: bytes | None = None, json: Any = None
    ) -> httpx.Response:
        with reaching("Orthanc server"):
            response = self._http.request(method, path, content=content, json=json)
        if response.status_code == httpx.codes.NOT_FOUND:
            raise NotFound("not_in_orthanc", "Orthanc does not have it.")
        if not response.is_success:
            raise Unavailable(
                "orthanc_unavailable", f"Orthanc answered with {response.status_code}."
            )
        return response
