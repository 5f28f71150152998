"""What is timed: a pair of services with a filled library and no cache."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cstd.benchmarks.scans import SERIES, Scans, dicom_series
from cstd.client import DEFAULTS, Client
from cstd.pair import Service, free_port, running_pair
from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options
from cstd_denoising.reports import Entry
from cstd_shared.errors import Unavailable


class Bench(NamedTuple):
    service: Service
    client: Client
    key: str
    folder: Path
    scans: Scans
    start_ms: float

    def denoise(self, members: list[Member], options: Options = DEFAULTS) -> Entry:
        """A refusal is quick, and must not be taken for speed."""
        entries = [entry for entry, _ in self.client.denoise_series(members, options)]
        if detail := next((entry.detail for entry in entries if entry.code), None):
            raise Unavailable("not_timed", f"A timed scan was not denoised. {detail}")
        return next(entry for entry in entries if entry.status == "denoised")

    def command(self, arguments: str, *, served: bool = True) -> None:
        """`cstd`, in the library's folder. Unless `served`, it knows of no running service."""
        command = [sys.executable, "-c", "from cstd.cli import main; main()", *arguments.split()]
        given = {"CSTD_URL": self.service.url if served else "", "CSTD_API_KEY": self.key}
        given |= {"CSTD_DATA_DIR": str(self.folder), "CSTD_REDIS_URL": ""}
        run = subprocess.run(
            command, cwd=self.folder, env=environ | given, capture_output=True, text=True
        )
        if run.returncode:
            raise Unavailable("not_timed", f"cstd {arguments} failed. {run.stdout}{run.stderr}")

    def write(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)


@contextmanager
def running(scans: Scans, pacs_url: str | None) -> Iterator[Bench]:
    key = secrets.token_hex(16)
    settings = {"port": free_port(), "api_key": key, "log_level": "WARNING"}
    settings |= {"redis_url": "", "pacs_url": pacs_url or ""}
    with ExitStack() as stack:
        folder, began = Path(stack.enter_context(TemporaryDirectory())), time.perf_counter()
        service = stack.enter_context(running_pair(folder, settings)).denoising
        start_ms = 1000 * (time.perf_counter() - began)
        client = stack.enter_context(closing(Client(service.url, key)))
        # Transposed, the slices are found and tried but do not match, as a stranger's do not.
        library = Scans().clean(scans.count(SERIES)).mT.copy()
        client.add_references(dicom_series(library, "LIBRARY"))
        bench = Bench(service, client, key, folder, scans, start_ms)
        if bench.denoise(dicom_series(scans.clean(1))).retrieval != "used":
            raise Unavailable("not_timed", "The library was not used, which would flatter cstd.")
        yield bench
