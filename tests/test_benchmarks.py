"""Each benchmark runs, on tiny scans. Nothing here depends on how long it takes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.networks import FFDNET
from cstd.benchmarks.scans import Scans, as_members
from cstd.benchmarks.sections import Run
from cstd.cli import app
from cstd.cli.bench import ON_REQUEST
from cstd.simulation.files import as_mosaics
from cstd_denoising.imaging.masks import body_mask
from cstd_shared.errors import Unavailable
from scans import brain, dicom, scan_of, write
from servers import program

TINY = Scans(shrink=8)


def test_each_figure_is_set_against_its_peer(tmp_path, monkeypatch):
    program("dwidenoise")
    monkeypatch.setattr("cstd.benchmarks.sections.Run", lambda _, *rest: Run(TINY, *rest))
    for name, least in {"scaling.TIMES": 2, "commands.STARTS": 2, "overload.SECONDS": 1}.items():
        monkeypatch.setattr(f"cstd.benchmarks.{name}", least)
    write(tmp_path, {str(n): dicom(brain(60 + n), str(n % 5)) for n in range(30)})
    only = [f"--only={name}" for name in ("core", "overload", "retrieval", *ON_REQUEST)]
    command = ["bench", str(tmp_path), *only, "--peer=dwidenoise", "--vectors=1000", "--json"]
    run = CliRunner().invoke(app, command, catch_exceptions=False)
    figures = {line["what"]: line for line in map(json.loads, run.stdout.splitlines())}
    assert figures["Retrieval: exact nearest neighbour returned"]["value"] == 100
    assert figures["Overload: answered otherwise"]["value"] == 0
    for what, peer in {
        "NIfTI: a slice of 48": FFDNET,
        "A prior, 48 slices of 256²": "No prior, 48 slices of 256²",
        "cstd.denoise, 240 slices of 256²": "cstd.denoise, 24 slices of 256²",
    }.items():
        assert figures[what]["ratio"] == figures[what]["value"] / figures[peer]["value"]


def test_a_scan_that_was_passed_over_is_not_timed(client):
    members = as_members([dicom(), dicom(ImageType=["ORIGINAL", "PRIMARY", "P"])])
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
