"""Ordinary scans through HTTP, each beside a network of FFDNet's shape."""

import math
from collections.abc import Iterator

import httpx
import numpy as np

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.figures import Figure, typical
from cstd.benchmarks.memory import watching
from cstd.benchmarks.networks import FFDNET, FFDNET_ALONE
from cstd.benchmarks.scans import SERIES, SIDE, dicom_series, noisy
from cstd.simulation.files import as_enhanced, as_stored_nifti
from cstd_denoising.formats.packing import Part, pack
from cstd_shared.problems import bearer

ONE = "One DICOM slice, 256²"
HEAD = (183, 256, 192)


def usual_requests(bench: Bench) -> Iterator[Figure]:
    denoise, scans = bench.client.denoise, bench.scans
    yield Figure(ONE, typical(denoise, scans.single_files(31)), peer=FFDNET_ALONE)
    volumes = [noisy(scans.clean()) for _ in range(4)]
    yield _zip_of_dicom(bench, spacing=1)
    yield _a_slice("Enhanced MR", typical(denoise, map(as_enhanced, volumes)))
    yield _a_slice("NIfTI", typical(denoise, (as_stored_nifti(v, np.eye(4)) for v in volumes)))
    heads = (as_stored_nifti(noisy(scans.head(*HEAD)), np.eye(4)) for _ in range(3))
    ms = typical(denoise, heads)
    yield Figure("A 1 mm head of 192×256×183, as NIfTI", ms / 1000, "s")
    yield Figure("That head, for each 256² voxels", ms * SIDE**2 / math.prod(HEAD), peer=FFDNET)


def other_requests(bench: Bench) -> Iterator[Figure]:
    with watching(bench.service) as resident:
        files = {side: bench.scans.single_files(6, side) for side in (512, 1024)}
        larger = {side: typical(bench.client.denoise, each) for side, each in files.items()}
    yield from (Figure(f"One DICOM slice, {side}²", ms, peer=ONE) for side, ms in larger.items())
    yield Figure("Memory between requests", resident[0], "MiB")
    yield Figure("Memory above that, up to 1024²", max(resident) - resident[0], "MiB")
    yield _zip_of_dicom(bench, spacing=6)


def through_stow(bench: Bench) -> Iterator[Figure]:
    def store(parts: list[Part]) -> None:
        body = pack("multipart", parts)
        headers = body.headers | bearer(bench.key)
        url = f"{bench.service.url}/dicomweb/studies"
        httpx.post(
            url, content=body.blocks(), headers=headers, timeout=600, trust_env=False
        ).raise_for_status()

    studies = (dicom_series(noisy(bench.scans.clean())) for _ in range(3))
    bodies = ([Part("", "application/dicom", file.read()) for file in study] for study in studies)
    yield _a_slice("STOW-RS, until the PACS has sources and results", typical(store, bodies))


def _zip_of_dicom(bench: Bench, spacing: float) -> Figure:
    zips = (dicom_series(noisy(bench.scans.clean()), spacing=spacing) for _ in range(4))
    return _a_slice(f"A zip of DICOM, {spacing} mm apart", typical(bench.denoise, zips))


def _a_slice(what: str, ms: float) -> Figure:
    return Figure(f"{what}: a slice of {SERIES}", ms / SERIES, peer=FFDNET)
