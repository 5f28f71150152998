"""MRI denoising by Cross-Subject Transformer Denoising. Not a certified medical device.

`denoise` works in this process, and `Client` calls a running service. Both take `Options`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cstd.client import Client
    from cstd.local import denoise
    from cstd_denoising.options import Options

__all__ = ["Client", "Options", "denoise"]
_HOMES = {"Client": "cstd.client", "Options": "cstd_denoising.options", "denoise": "cstd.local"}


def __getattr__(name: str) -> object:
    """Each loads when it is first used, so that the command line and a bare GPU host need none."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cstd' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
