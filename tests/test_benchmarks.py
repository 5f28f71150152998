"""Each benchmark runs, on tiny scans. Nothing here depends on how long it takes."""

import subprocess
import sys

import numpy as np
import pytest

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.networks import FFDNET
from cstd.benchmarks.scans import Scans, as_members, dicom_series
from cstd.benchmarks.sections import Run
from cstd.cli.bench import ON_REQUEST
from cstd.simulation.files import as_mosaics
from cstd_denoising.imaging.masks import body_mask
from cstd_shared.errors import Unavailable
from scans import dicom, scan_of
from servers import program

TINY = Scans(shrink=4)


def test_each_figure_comes_after_the_one_that_it_is_set_against():
    program("dwidenoise")
    figures = list(Run(TINY, peers=["dwidenoise"]).figures(["core", *ON_REQUEST, "peers"]))
    peers = {figure.what: figure.peer for figure in figures}
    for n, figure in enumerate(figures):
        assert figure.peer in [None, *list(peers)[:n]]
    assert peers["A prior, 240 slices of 256²"] == "No prior, 240 slices of 256²"
    assert peers["cstd.denoise, 240 slices of 256²"] == "cstd.denoise, 24 slices of 256²"
    assert list(peers.values()).count(FFDNET) >= 4


def test_a_scan_that_was_passed_over_is_not_timed(client):
    members = dicom_series(TINY.clean()) + as_members([dicom(Modality="CT")])
    with pytest.raises(Unavailable, match="not denoised"):
        Bench(None, client, "", None, TINY, 0).denoise(members)


def test_the_timed_slices_are_mostly_tissue():
    assert np.mean([body_mask(image) for image in Scans().clean()[::8]]) > 0.6


def test_a_simulated_mosaic_reads_as_its_slices():
    [volume] = (1000 * TINY.functional(1, 20, 64)[:1]).round()
    frames = scan_of(*as_mosaics(volume[None] / 1000, 3)).frames
    np.testing.assert_array_equal([frame.pixels() for frame in frames], volume)


def test_avx2_is_set_before_torch_loads():
    code = (
        "from cstd.cli.bench import bench; bench(only=['nothing'], avx2=True); "
        "import torch; print(torch.backends.cpu.get_cpu_capability())"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "AVX512" not in run.stdout
    assert "CPU, with bfloat16" not in run.stderr
