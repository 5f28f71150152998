"""Other people's denoisers, each timed on the same scan and cores as cstd."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cstd.benchmarks.bench import Bench
from cstd.benchmarks.figures import Figure, milliseconds, typical
from cstd.benchmarks.scaling import DIFFUSION, DIFFUSION_OPTIONS
from cstd.benchmarks.scans import SIGMA, noisy
from cstd.client import DEFAULTS
from cstd.evaluation import peers
from cstd.simulation.files import as_stored_nifti
from cstd_denoising.imaging.intensity import Pixels

SLAB = (32, 128)  # Slices, and pixels a side. BM4D takes many minutes for a whole head.
PEERS: dict[str, tuple[str, Callable[[Pixels], Pixels]]] = {
    "ants": ("ANTs", peers.ants),
    "bm4d": ("BM4D", partial(peers.bm4d, sigma=SIGMA)),
    "dwidenoise": ("dwidenoise", peers.dwidenoise),
}


def beside_peer(peer: str, bench: Bench) -> Iterator[Figure]:
    name, run = PEERS[peer]
    if run is peers.dwidenoise:
        what, scan = "30 diffusion volumes of 96²×20", bench.scans.diffusion(*DIFFUSION)
    else:
        what, scan = "a 1 mm slab of 128²×32", noisy(bench.scans.clean(*SLAB))
    run(scan[..., :8, :16, :16])  # Its import is not its speed.
    [theirs] = milliseconds(run, [scan])
    options = DIFFUSION_OPTIONS if scan.ndim == 4 else DEFAULTS
    content = as_stored_nifti(scan, np.eye(4))
    ours = typical(partial(bench.client.denoise, options=options), [content] * 2)
    yield Figure(f"{name}, {what}", theirs / 1000, "s")
    yield Figure(f"cstd through HTTP, {what}", ours / 1000, "s", f"{name}, {what}")
