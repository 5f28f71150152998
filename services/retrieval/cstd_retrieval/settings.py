"""The retrieval service's settings."""

from pathlib import Path

from pydantic import Field

from cstd_retrieval.store import DEFAULT_FOLDER
from cstd_shared.settings import ServiceSettings


class Settings(ServiceSettings):
    port: int = Field(8001, gt=0, lt=65536)
    data_dir: Path = DEFAULT_FOLDER
    exact_up_to: int = Field(10_000, ge=500)
    """References. A larger library gets a compressed index."""
