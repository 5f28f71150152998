"""The models that `cstd train` knows, and how each is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cstd.training.baselines import dncnn, nafnet
from cstd.training.examples import Example, Kind
from cstd.training.losses import absolute_error, log_squared_error
from cstd.training.optimiser import Muon
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.presets import PRESETS

MUON_RATE, WEIGHT_DECAY, ADAM_RATE = 0.003, 0.03, 0.001

Lesson = Kind | Literal["estimator"]


def muon_and_adam(model: Denoiser) -> list[torch.optim.Optimizer]:
    """Muon for the kernels that mix many channels into many, Adam for the rest."""
    mixing: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for parameter in model.parameters():
        (mixing if parameter.ndim == 4 and min(parameter.shape[:2]) >= 8 else rest).append(
            parameter
        )
    adam = torch.optim.Adam(rest, ADAM_RATE, (0.9, 0.99), fused=True)
    return [Muon(mixing, MUON_RATE, WEIGHT_DECAY), adam]


def adam(model: Denoiser) -> list[torch.optim.Optimizer]:
    """The paper's optimiser. As in TTSR, the extractor moves at a tenth of the rate."""
    named = list(model.named_parameters())
    extractor = [parameter for name, parameter in named if name.startswith("extractor.")]
    rest = [parameter for name, parameter in named if not name.startswith("extractor.")]
    groups: list[dict[str, Any]] = [{"params": rest}, {"params": extractor, "lr": ADAM_RATE / 10}]
    return [torch.optim.Adam(groups, ADAM_RATE, fused=True)]


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], Denoiser]
    lessons: Mapping[Lesson, float]
    """What a step trains on, and in what share of the steps."""
    loss: Callable[[Tensor, Example], Tensor] = log_squared_error
    optimisers: Callable[[Denoiser], list[torch.optim.Optimizer]] = muon_and_adam
    batch: int = 4


_SINGLE: Mapping[Lesson, float] = {"alone": 0.8, "estimator": 0.2}
_ALIGNED: Mapping[Lesson, float] = {"neighbours": 0.18, "guide": 0.09, "both": 0.01}
_OVERLAID: Mapping[Lesson, float] = {"twin": 0.05, "resliced": 0.06, "prior": 0.05}
RECIPES = {
    "default": Recipe(
        lambda: Cstd(PRESETS["default"]),
        {"alone": 0.36, "estimator": 0.2, **_ALIGNED, **_OVERLAID},
    ),
    "paper": Recipe(
        lambda: Cstd(PRESETS["paper"]),
        {"reference": 0.6, "alone": 0.13, "estimator": 0.15, **_OVERLAID},
        absolute_error,
        adam,
        batch=2,
    ),
    "dncnn": Recipe(dncnn, _SINGLE, batch=2),
    "nafnet": Recipe(nafnet, _SINGLE),
}
