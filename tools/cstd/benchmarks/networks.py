"""The learned peers' forward passes, in eager torch. Their speed needs no trained weights."""

from itertools import product

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet50

from cstd.benchmarks.figures import Figure, typical
from cstd_denoising.inference.devices import has_bfloat16
from cstd_denoising.network.cstd import Cstd, References
from cstd_denoising.network.presets import PRESETS
from cstd_denoising.runtime import cores, starting_service, worker_threads

FFDNET, FFDNET_ALONE = "FFDNet's shape, 256²", "FFDNet's shape, one slice of 256² alone"
BATCHES = (1, 2, 4)


def ffdnet(side: int) -> list[Figure]:
    """At its best: under cstd's own tuning, with the quickest way to share out the cores.

    It is published and used in float32. cstd uses bfloat16 where it can, so that is timed too.
    """
    figures = _ffdnet(side, torch.float32)
    if has_bfloat16(torch.device("cpu")):
        halved = _ffdnet(side, torch.bfloat16)
        figures += [
            Figure(f"{full.what}, in bfloat16", half.value, peer=full.what)
            for full, half in zip(figures, halved, strict=True)
        ]
    return figures


def _ffdnet(side: int, dtype: torch.dtype) -> list[Figure]:
    with starting_service():
        layers: list[nn.Module] = []
        for inputs, outputs in zip([5] + [64] * 14, [64] * 14 + [4], strict=True):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
        network = nn.Sequential(*layers[:-1]).to(dtype).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def forward(batch: int) -> None:
        network(torch.ones(batch, side // 2, side // 2, 5, dtype=dtype).permute(0, 3, 1, 2))

    def a_slice(workers: int, batches: list[int], rounds: int) -> float:
        with worker_threads(workers) as threads:
            ms = typical(lambda work: list(threads.map(forward, work)), [batches] * rounds)
        return ms / sum(batches)

    teams = {1, min(2, cores()), max(cores() // 2, 1), cores()}
    alone = min(a_slice(workers, [1], 16) for workers in teams)
    series = (a_slice(w, [b] * (w * max(BATCHES) // b), 5) for w, b in product(teams, BATCHES))
    return [Figure(FFDNET, min(alone, *series)), Figure(FFDNET_ALONE, alone)]


def paper(side: int) -> list[Figure]:
    with starting_service():
        embedder, model = resnet50().eval(), Cstd(PRESETS["paper"])

    @torch.inference_mode()
    def forward() -> None:
        image = torch.rand(1, 1, side, side)
        embedder(F.interpolate(image, 224).expand(-1, 3, -1, -1))
        noise = model.estimator(image).resized(image.shape[2:])
        model(image, noise, model.textures(image, References.like(image[None], noise, 0)))

    with worker_threads(1) as thread:
        ms = typical(lambda _: thread.submit(forward).result(), range(4))
    return [Figure("The paper's pipeline, 256²", ms, peer=FFDNET_ALONE)]
