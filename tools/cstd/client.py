"""The Python client of the denoising service."""

import secrets
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote

import httpx

from cstd.pair import free_port, running_pair
from cstd_denoising.formats.containers import Member, spool
from cstd_denoising.formats.packing import Part, pack
from cstd_denoising.options import Options
from cstd_denoising.reports import REPORT, Entry, Ingested, Reembedded, Report
from cstd_shared import schemas
from cstd_shared.problems import bearer, checked, reaching
from cstd_shared.settings import Environment, is_loopback

PEER = "denoising service"
TIMEOUT = httpx.Timeout(3600, connect=5)
DEFAULTS = Options()


class Denoised(NamedTuple):
    content: bytes
    sigma: float
    references: list[str]
    model: str


class Client:
    def __init__(self, url: str, key: str | None = None) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers=bearer(key),
            timeout=TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=2),  # Sooner than the server hangs up.
            trust_env=not is_loopback(httpx.URL(url).host),
        )

    def close(self) -> None:
        self._http.close()

    def model(self) -> str:
        return str(self._call("GET", "readyz").json()["model"])

    def denoise(self, content: bytes, options: Options = DEFAULTS) -> Denoised:
        """One file."""
        response = self._call("POST", "v1/denoise", _query(options), content)
        ids = response.headers["X-CSTD-Reference"]
        return Denoised(
            response.content,
            float(response.headers["X-CSTD-Sigma"]),
            [] if ids == "none" else ids.split(","),
            response.headers["X-CSTD-Model"],
        )

    def denoise_series(
        self, members: Iterable[Member], options: Options = DEFAULTS
    ) -> Iterator[tuple[Entry, bytes | None]]:
        """Several files: for each, what became of it and its result."""
        body = pack("zip", _parts(members))
        with spool() as answer:
            self._download(answer, _query(options), body.blocks())
            with zipfile.ZipFile(answer) as archive:
                for entry in Report.model_validate_json(archive.read(REPORT)).entries:
                    yield entry, archive.read(entry.output) if entry.output else None

    def add_references(self, members: Iterable[Member], subject: str | None = None) -> Ingested:
        query, body = {"subject": subject} if subject else {}, pack("zip", _parts(members))
        return Ingested(**self._call("POST", "v1/references", query, body.blocks()).json())

    def references(self, offset: int = 0, limit: int = 100) -> schemas.Listing:
        query = {"offset": str(offset), "limit": str(limit)}
        return schemas.Listing(**self._call("GET", "v1/references", query).json())

    def reference_image(self, id_: str) -> bytes:
        return self._call("GET", f"v1/references/{quote(id_, safe='')}/image").content

    def remove_reference(self, id_: str) -> int:
        return int(self._call("DELETE", f"v1/references/{quote(id_, safe='')}").json()["removed"])

    def remove_subject(self, subject: str) -> int:
        return int(self._call("DELETE", "v1/references", {"subject": subject}).json()["removed"])

    def reembed(self) -> int:
        return Reembedded(**self._call("POST", "v1/references/reembed").json()).renewed

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        content: bytes | Iterator[bytes] | None = None,
    ) -> httpx.Response:
        with reaching(PEER):
            return checked(self._http.request(method, path, params=query, content=content), PEER)

    def _download(self, file: IO[bytes], query: dict[str, str], content: Iterator[bytes]) -> None:
        with (
            reaching(PEER),
            self._http.stream("POST", "v1/denoise", params=query, content=content) as response,
        ):
            for block in checked(response, PEER).iter_bytes():
                file.write(block)


@contextmanager
def connect(
    url: str | None, data_dir: Path | None = None, weights: Path | None = None
) -> Iterator[Client]:
    """A client of the service at `url`; without one, of a private pair on the library."""
    if url:
        with closing(Client(url, Environment().key)) as client:
            yield client
        return
    key = secrets.token_hex(16)
    private = {"port": free_port(), "api_key": key, "log_level": "WARNING", "weights": weights}
    with (
        running_pair(data_dir, private) as pair,
        closing(Client(pair.denoising.url, key)) as client,
    ):
        yield client


def _query(options: Options) -> dict[str, str]:
    return {name: str(value) for name, value in options.model_dump(exclude_defaults=True).items()}


def _parts(members: Iterable[Member]) -> Iterator[Part]:
    return (Part(member.name, "", member.read()) for member in members)
