"""The command line, from the start of its process to the end."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.figures import Figure, milliseconds, typical
from cstd.benchmarks.scans import SERIES, dicom_series

LIBRARY_SERIES, STARTS = 5, 4
TORCH = "A Python that only imports torch"


def without_a_server(bench: Bench) -> Iterator[Figure]:
    """Beside the least that a command with any network in torch could take."""
    imports = [[sys.executable, "-c", "import torch"]] * STARTS
    yield Figure(TORCH, typical(partial(subprocess.run, check=True), imports))
    ms = typical(partial(bench.command, served=False), _one_file(bench))
    yield Figure("cstd denoise, one file, no server", ms, peer=TORCH)


def with_a_server(bench: Bench) -> Iterator[Figure]:
    yield Figure("Start of both services", bench.start_ms)
    yield Figure("cstd --help", typical(bench.command, ["--help"] * STARTS))
    yield Figure("cstd denoise --url, one file", typical(bench.command, _one_file(bench)))
    for shift in range(1, LIBRARY_SERIES + 1):
        for file in dicom_series(np.roll(bench.scans.clean(), shift, 1), f"LIBRARY{shift}"):
            bench.write(f"clean/{shift}-{file.name}", file.read())
    [ms], count = milliseconds(bench.command, ["library add clean"]), LIBRARY_SERIES * SERIES
    yield Figure(f"cstd library add, a slice of {count}", ms / count)


def _one_file(bench: Bench) -> Iterator[str]:
    for content in bench.scans.single_files(STARTS)[:STARTS]:
        bench.write("in.dcm", content)
        yield "denoise in.dcm -o out.dcm"
