"""The Python client of the denoising service."""

import secrets
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from cstd.pair import free_port, running_pair
from cstd_denoising.formats.containers import Member, spool
from cstd_denoising.formats.packing import Packed, Part, pack
from cstd_denoising.options import Options, ReviewOptions
from cstd_denoising.pacs.transport import address, http_client
from cstd_denoising.reports import REPORT, Entry, Ingested, Reembedded, Report
from cstd_denoising.views import VIEWS, View
from cstd_shared import schemas
from cstd_shared.errors import Unavailable
from cstd_shared.problems import bearer, checked, reaching
from cstd_shared.settings import Environment

PEER = "denoising service"
TIMEOUT = httpx.Timeout(3600, connect=5)
DEFAULTS, REVIEW_DEFAULTS = Options(), ReviewOptions()
BUSY_SECONDS = 600


class Denoised(NamedTuple):
    content: bytes
    sigma: float
    references: list[str]
    model: str


class Client:
    def __init__(self, url: str, key: str | None = None, patience: float = BUSY_SECONDS) -> None:
        """`patience` is for how many seconds a busy service is asked again."""
        self._retrying = Retrying(
            retry=retry_if_exception(lambda e: isinstance(e, Unavailable) and e.code == "busy"),
            wait=wait_random_exponential(1, 10),
            stop=stop_after_delay(patience),
            reraise=True,
        )
        self._http = http_client(
            address(url, "The service's address"),
            bearer(key),
            TIMEOUT,
            httpx.Limits(keepalive_expiry=2),  # Sooner than the server hangs up.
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
        with spool() as answer:
            with self._stream("POST", "v1/denoise", _query(options), _zipped(members)) as response:
                answer.writelines(response.iter_bytes())
            with zipfile.ZipFile(answer) as archive:
                for entry in Report.model_validate_json(archive.read(REPORT)).entries:
                    yield entry, archive.read(entry.output) if entry.output else None

    def review(
        self, members: Iterable[Member], options: ReviewOptions = REVIEW_DEFAULTS
    ) -> Iterator[View]:
        """Each slice before and after, with what went into it, as it is made."""
        with self._stream("POST", "v1/review", _query(options), _zipped(members)) as response:
            # Not iter_lines, which also breaks at the separators that a header's text can hold.
            rest = b""
            for block in response.iter_bytes():
                *lines, rest = (rest + block).split(b"\n")
                yield from map(VIEWS.validate_json, lines)

    def add_references(self, members: Iterable[Member], subject: str | None = None) -> Ingested:
        query = {"subject": subject} if subject else {}
        return Ingested(**self._call("POST", "v1/references", query, _zipped(members)).json())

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
        content: bytes | Packed = b"",
    ) -> httpx.Response:
        with self._stream(method, path, query, content) as response:
            response.read()
        return response

    @contextmanager
    def _stream(
        self, method: str, path: str, query: dict[str, str] | None, content: bytes | Packed
    ) -> Iterator[httpx.Response]:
        def attempt() -> httpx.Response:
            body = content if isinstance(content, bytes) else content.blocks()
            request = self._http.build_request(method, path, params=query, content=body)
            return checked(self._http.send(request, stream=True), PEER)

        with reaching(PEER), closing(self._retrying.copy()(attempt)) as response:
            yield response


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


def _zipped(members: Iterable[Member]) -> Packed:
    return pack("zip", (Part(member.name, "", member.read()) for member in members))
