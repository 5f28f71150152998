"""What this machine computes with."""

import os

import torch

from cstd_shared.errors import Unavailable


def choose_device(wanted: str = "auto") -> torch.device:
    """`auto` falls back to the CPU. `cuda` does not, so that a broken driver shows at once."""
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda" if wanted == "auto" else wanted)
    if not torch.cuda.is_available():
        cause = (
            f"there is no GPU, or its driver is too old for CUDA {torch.version.cuda}"
            if torch.version.cuda
            else "the installed torch is built for the CPU alone"
        )
        raise Unavailable("no_device", f"CSTD_DEVICE is {wanted}, but {cause}.")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise Unavailable("no_device", f"CSTD_DEVICE is {wanted}, but there are {count} GPUs.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if limit.startswith(("SSE", "AVX2")) or limit in ("AVX", "AVX512_CORE", "AVX512_CORE_VNNI"):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
