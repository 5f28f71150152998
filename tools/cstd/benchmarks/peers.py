"""The learned peers' forward passes, in eager torch. Their speed needs no trained weights."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet50

from cstd.benchmarks.figures import Figure, typical
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import References
from cstd_denoising.network.presets import PRESETS
from cstd_denoising.runtime import keep_freed_memory

FFDNET, PAPER = "FFDNet's shape, 256²", "The paper's pipeline, 256²"


def peers() -> list[Figure]:
    """In a process of their own, whose allocator is untouched until the last."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_peers).result()


@torch.inference_mode()
def _peers() -> list[Figure]:
    ffdnet = _ffdnet()
    figures = [Figure(FFDNET, typical(ffdnet, [256] * 21))]
    figures.append(Figure(PAPER, typical(_paper(), [256] * 4), peer=FFDNET))
    keep_freed_memory()
    kept = typical(ffdnet, [256] * 21)
    return [*figures, Figure(f"{FFDNET}, with cstd's malloc settings", kept, peer=FFDNET)]


def _ffdnet() -> Callable[[int], object]:
    layers: list[nn.Module] = []
    for inputs, outputs in zip([5] + [64] * 14, [64] * 14 + [4], strict=True):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
    network = nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)
    return lambda side: network(torch.ones(1, side // 2, side // 2, 5).permute(0, 3, 1, 2))


def _paper() -> Callable[[int], object]:
    embedder, model = resnet50().eval(), Cstd(PRESETS["paper"])

    def run(side: int) -> None:
        image = torch.rand(1, 1, side, side)
        embedder(F.interpolate(image, 224).expand(-1, 3, -1, -1))
        noise = model.estimator(image).resized(image.shape[2:])
        model(image, noise, References.like(image[None], noise, 0))

    return run
