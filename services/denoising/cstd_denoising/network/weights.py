"""Weights on disk: safetensors, with the format version and the model's name as metadata."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from cstd_denoising.network.cstd import Cstd
from cstd_denoising.network.denoiser import Denoiser
from cstd_denoising.network.planes import ALIGNED_PLANES
from cstd_denoising.network.presets import PRESETS
from cstd_shared.errors import InvalidInput

FORMAT = "4"
READABLE = ("3", FORMAT)
SHIPPED = Path(__file__).parents[1] / "weights" / "default.safetensors"
SERVED: Mapping[str, Callable[[], Denoiser]] = {
    name: partial(Cstd, preset) for name, preset in PRESETS.items()
}


def save(model: Denoiser, name: str, path: Path, notes: Mapping[str, str]) -> None:
    tensors = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    save_file(tensors, path, {"format": FORMAT, "model": name, **notes})


def load(path: Path, models: Mapping[str, Callable[[], Denoiser]] = SERVED) -> tuple[Denoiser, str]:
    """The model, and an id that changes with its weights."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InvalidInput("bad_weights", f"{path} cannot be read as weights: {error}") from error
    name = metadata.get("model", "")
    if metadata.get("format") not in READABLE or name not in models:
        known = ", ".join(models)
        raise InvalidInput("bad_weights", f"{path} is not format {FORMAT} weights of: {known}.")
    with torch.random.fork_rng([]):  # The caller's random numbers go on as they would have.
        model, tensors = models[name](), load_file(path)
    if isinstance(model, Cstd) and "second_pass.fusion.conv.weight" not in tensors:
        tensors = _from_format_3(tensors, model)
    model.load_state_dict(tensors)
    model.eval().to(memory_format=torch.channels_last)
    return model, f"cstd-{name}-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"


def _from_format_3(stored: dict[str, Tensor], model: Cstd) -> dict[str, Tensor]:
    """The first pass computes what it did, since the planes that it lacked get no weight.

    The second pass depends on no first one in particular, so the shipped one serves. In the
    default preset it takes the place of the decoder's fusions.
    """
    replaced = () if model.extractor else ("extractor.", "unet.fusions.")
    tensors = {
        k.replace("own.", "aligned."): t for k, t in stored.items() if not k.startswith(replaced)
    }
    for key in ("first_aligned.weight", "unet.aligned.first.weight"):
        tensors[key] = F.pad(tensors[key], (0, 0, 0, 0, 0, ALIGNED_PLANES - tensors[key].shape[1]))
    return tensors | {k: t for k, t in load_file(SHIPPED).items() if k.startswith("second_pass.")}
