"""The models that `cstd train` knows, and how each is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from cstd.training.baselines import dncnn, nafnet
from cstd.training.examples import CROP, Example
from cstd.training.losses import absolute_error, log_squared_error
from cstd.training.optimiser import Muon
from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.presets import PRESETS

MUON_RATE, WEIGHT_DECAY, ADAM_RATE = 0.004, 0.03, 0.001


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
    loss: Callable[[Tensor, Example], Tensor] = log_squared_error
    optimisers: Callable[[Denoiser], list[torch.optim.Optimizer]] = muon_and_adam
    reference_shares: tuple[float, float] = (0, 0)
    """Of batches, early and late in a run. The others train for an empty library."""
    learns_matching: bool = False
    own: float = 0
    """The share of examples that come with neighbouring slices or a guide."""
    batch: int = 4
    crop: int = CROP
    plain: bool = False
    """Slices keep their size, turn and contrast, as those of a library do."""
    trains: tuple[str, ...] = ("",)
    """The starts of the names of the parameters that move."""
    pace: float = 1
    """Scales the learning rates."""
    saved_as: str | None = None


_DEFAULT = Recipe(
    lambda: Cstd(PRESETS["default"]), reference_shares=(0.03, 0.15), learns_matching=True, own=0.4
)
RECIPES = {
    "default": _DEFAULT,
    "no-reference": replace(_DEFAULT, reference_shares=(0, 0)),
    "large-crops": replace(
        _DEFAULT,
        reference_shares=(0.15, 0.15),
        learns_matching=False,
        own=0.25,
        batch=3,
        crop=176,
        trains=("estimator.", "first", "unet."),
        pace=0.035,
        saved_as="default",
    ),
    "polish": replace(
        _DEFAULT,
        reference_shares=(1, 1),
        learns_matching=False,
        own=0,
        batch=2,
        crop=224,
        plain=True,
        trains=("unet.fusions.",),
        pace=0.3,
        saved_as="default",
    ),
    "own-images": replace(
        _DEFAULT,
        reference_shares=(0, 0),
        own=1,
        batch=8,
        trains=("first_own.", "unet.own."),
        pace=0.25,
        saved_as="default",
    ),
    "paper": Recipe(lambda: Cstd(PRESETS["paper"]), absolute_error, adam, (0.8, 0.8), batch=2),
    "dncnn": Recipe(dncnn, batch=2),
    "nafnet": Recipe(nafnet),
}
