"""Priors, series, BIDS and the Python call, each at a usual size and at ten times that."""

import gzip
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from cstd import denoise
from cstd.benchmarks.bench import Bench
from cstd.benchmarks.figures import Figure, in_own_process, milliseconds
from cstd.benchmarks.scans import SIDE, Scans, as_members, gradient_directions, noisy
from cstd.simulation.files import as_mosaics, as_stored_nifti
from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options
from cstd_shared.errors import Unavailable

TIMES = 10
SLICES, HEAD_MM = 24, 144
DIFFUSION = (30, 20, 96)  # Volumes, slices, and pixels a side.
DIFFUSION_OPTIONS = Options(series="diffusion")

Job = Callable[[], object]


def priors(bench: Bench) -> Iterator[Figure]:
    def job(slices: int, options: Options) -> Job:
        head = bench.scans.head(slices, SIDE, SIDE)
        affine, moved = np.diag([*(HEAD_MM / np.array(head.shape[::-1])), 1]), np.eye(4)
        moved[:3] = np.c_[Rotation.from_euler("xz", [3, 5], degrees=True).as_matrix(), [6, -4, 2]]
        files = {"exam": as_stored_nifti(noisy(head), affine)}
        if options.prior:
            files[options.prior] = as_stored_nifti(noisy(head, 0.02), moved @ affine)
        members = [Member(name, content.__bytes__) for name, content in files.items()]

        def run() -> None:
            if bench.denoise(members, options).prior not in (None, "used"):
                raise Unavailable("not_timed", "The prior was not used, which would flatter cstd.")

        return run

    without = [*_scaled("No prior, {} slices of 256²", SLICES, partial(job, options=Options()))]
    helped = _scaled("A prior, {} slices of 256²", SLICES, partial(job, options=Options(prior="p")))
    for alone, figure in zip(without, helped, strict=True):
        yield from (alone, figure._replace(peer=alone.what))


def diffusion(bench: Bench) -> Iterator[Figure]:
    def job(volumes: int) -> Job:
        content = as_stored_nifti(bench.scans.diffusion(volumes, *DIFFUSION[1:]), _cubes(2))
        return partial(bench.client.denoise, content, DIFFUSION_OPTIONS)

    return _scaled("Diffusion, {} volumes of 96²×20", DIFFUSION[0], job)


def mosaics(bench: Bench) -> Iterator[Figure]:
    def job(volumes: int) -> Job:
        files = as_mosaics(bench.scans.functional(volumes, 34, 64), spacing=3)
        return partial(bench.denoise, as_members(files))

    return _scaled("Functional mosaics, {} of 34 tiles of 64²", 30, job)


def bids(bench: Bench) -> Iterator[Figure]:
    numbers = count()

    def job(subjects: int) -> Job:
        root, description = f"raw{next(numbers)}", {"Name": "Bench", "BIDSVersion": "1.9.0"}
        bench.write(f"{root}/dataset_description.json", json.dumps(description).encode())
        for subject in (f"sub-{n}" for n in range(subjects)):
            for name, content in _subject(bench.scans).items():
                bench.write(f"{root}/{subject}/{name.format(subject)}", content)
        return partial(bench.command, f"denoise {root} -o {root}/derivatives/cstd")

    return _scaled("cstd denoise --url on BIDS, subjects with T1w, dwi and bold: {}", 1, job)


def python_call(scans: Scans) -> list[Figure]:
    return in_own_process(_python_call, scans)


def _python_call(scans: Scans) -> list[Figure]:
    def job(slices: int) -> Job:
        array = noisy(scans.head(slices, SIDE, SIDE)).T
        return partial(denoise, array, voxel_size=(1, 1, HEAD_MM / slices))

    return list(_scaled("cstd.denoise, {} slices of 256²", SLICES, job))


def _scaled(what: str, usual: int, job: Callable[[int], Job]) -> Iterator[Figure]:
    """A first run warms up. Ten times the usual time is what ten times the work should take."""
    sizes = usual, usual, TIMES * usual
    _, small, large = milliseconds(lambda run: run(), map(job, sizes))
    yield Figure(what.format(usual), small / 1000, "s")
    yield Figure(what.format(TIMES * usual), large / 1000, "s", what.format(usual))


def _subject(scans: Scans) -> dict[str, bytes]:
    images = {
        "anat/{}_T1w": (noisy(scans.head(48, 128, 128)), {}),
        "dwi/{}_dwi": (dwi := scans.diffusion(13, 12, 64), {}),
        "func/{}_task-a_bold": (
            scans.functional(30, 12, 64),
            {"RepetitionTime": 2, "TaskName": "a"},
        ),
    }
    files = {}
    for name, (pixels, sidecar) in images.items():
        files[f"{name}.nii.gz"] = gzip.compress(as_stored_nifti(pixels, _cubes(2)), 1)
        files[f"{name}.json"] = json.dumps(sidecar).encode()
    directions = gradient_directions(len(dwi)).T
    for suffix, table in {
        "bvec": directions,
        "bval": 1000 * directions.any(0, keepdims=True),
    }.items():
        np.savetxt(text := io.BytesIO(), table, "%g")
        files[f"dwi/{{}}_dwi.{suffix}"] = text.getvalue()
    return files


def _cubes(millimetres: float) -> NDArray[np.float64]:
    return np.diag([millimetres] * 3 + [1])
