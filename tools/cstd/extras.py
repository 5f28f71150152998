"""Names the extra that a command needs, before an import fails on it."""

from importlib.util import find_spec
from typing import Literal

from cstd_shared.errors import Unavailable

MODULES = {
    "denoising": ("torch", "nibabel"),
    "all": ("torch", "nibabel", "faiss", "nilearn", "psutil"),
}


def require(extra: Literal["denoising", "all"]) -> None:
    if not all(map(find_spec, MODULES[extra])):
        detail = f'This command needs the `{extra}` extra: pip install ".[{extra}]" in the source.'
        raise Unavailable("missing_extra", detail)
