"""Denoising through each interface, with a library, and with no cache."""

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

import httpx
import numpy as np

from cstd.benchmarks import scans
from cstd.benchmarks.figures import Figure, milliseconds, typical
from cstd.benchmarks.memory import watching
from cstd.benchmarks.peers import FFDNET, PAPER
from cstd.benchmarks.scans import SERIES
from cstd.client import Client
from cstd.pair import Service, free_port, running_pair
from cstd.simulation.files import as_enhanced, as_nifti
from cstd_denoising.formats.packing import Part, pack
from cstd_shared.problems import bearer

ONE = "One DICOM slice, 256²"


class Bench(NamedTuple):
    service: Service
    client: Client
    key: str
    folder: Path
    start_ms: float


@contextmanager
def running(pacs_url: str | None) -> Iterator[Bench]:
    key = secrets.token_hex(16)
    settings = {"port": free_port(), "api_key": key, "log_level": "WARNING"}
    settings |= {"redis_url": "", "pacs_url": pacs_url or ""}
    with ExitStack() as stack:
        folder, began = Path(stack.enter_context(TemporaryDirectory())), time.perf_counter()
        service = stack.enter_context(running_pair(folder, settings)).denoising
        start_ms = 1000 * (time.perf_counter() - began)
        client = stack.enter_context(closing(Client(service.url, key)))
        client.add_references(scans.series(scans.clean(SERIES), "LIBRARY"))
        yield Bench(service, client, key, folder, start_ms)


def over_http(bench: Bench) -> Iterator[Figure]:
    client = bench.client
    with watching(bench.service) as resident:
        one = typical(client.denoise, scans.single_files(31))
        larger = {
            side: typical(client.denoise, scans.single_files(6, side)) for side in (512, 1024)
        }
    yield from (Figure(ONE, one, peer=peer) for peer in (FFDNET, PAPER))
    yield from (Figure(f"One DICOM slice, {side}²", ms, peer=ONE) for side, ms in larger.items())
    yield Figure("Memory at rest", resident[0], "MiB")
    yield Figure("Memory above that, up to 1024²", max(resident) - resident[0], "MiB")

    volumes = [scans.noisy(SERIES) for _ in range(4)]
    for spacing in (1, 6):
        zips = [scans.series(volume, spacing=spacing) for volume in volumes]
        ms = typical(lambda members: list(client.denoise_series(members)), zips)
        yield _a_slice(f"A zip of DICOM, {spacing} mm apart", ms)
    yield _a_slice("Enhanced MR", typical(client.denoise, map(as_enhanced, volumes)))
    yield _a_slice("NIfTI", typical(client.denoise, (as_nifti(v, np.eye(4)) for v in volumes)))


def through_stow(bench: Bench) -> Iterator[Figure]:
    def store(parts: list[Part]) -> None:
        body = pack("multipart", parts)
        headers = body.headers | bearer(bench.key)
        url = f"{bench.service.url}/dicomweb/studies"
        httpx.post(
            url, content=body.blocks(), headers=headers, timeout=600, trust_env=False
        ).raise_for_status()

    studies = (scans.series(scans.noisy(SERIES)) for _ in range(3))
    bodies = ([Part("", "application/dicom", file.read()) for file in study] for study in studies)
    yield _a_slice("STOW-RS, until the PACS has sources and results", typical(store, bodies))


def from_the_command_line(bench: Bench) -> Iterator[Figure]:
    def cstd(arguments: str, url: str = bench.service.url) -> None:
        command = [sys.executable, "-c", "from cstd.cli import main; main()", *arguments.split()]
        given = {"CSTD_URL": url, "CSTD_API_KEY": bench.key, "CSTD_DATA_DIR": str(bench.folder)}
        subprocess.run(
            command, cwd=bench.folder, env=environ | given, capture_output=True, check=True
        )

    (bench.folder / "in.dcm").write_bytes(*scans.single_files(1))
    denoise = ["denoise in.dcm -o out.dcm"] * 3
    yield Figure("Start of both services", bench.start_ms)
    yield Figure("cstd --help", typical(cstd, ["--help"] * 3))
    yield Figure("cstd denoise --url, one file", typical(cstd, denoise))
    yield Figure("cstd denoise, one file, private pair", typical(lambda a: cstd(a, ""), denoise))
    (bench.folder / "clean").mkdir()
    for shift in range(1, 6):
        for file in scans.series(np.roll(scans.clean(SERIES), shift, 1), f"LIBRARY{shift}"):
            (bench.folder / "clean" / f"{shift}-{file.name}").write_bytes(file.read())
    [ms] = milliseconds(cstd, ["library add clean"])
    yield Figure(f"cstd library add, a slice of {5 * SERIES}", ms / (5 * SERIES))


def _a_slice(what: str, ms: float) -> Figure:
    return Figure(f"{what}: a slice of {SERIES}", ms / SERIES, peer=FFDNET)
