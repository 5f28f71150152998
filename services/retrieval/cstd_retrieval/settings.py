"""The retrieval service's settings."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field

from cstd_shared.settings import ServiceSettings


class Settings(ServiceSettings):
    port: int = Field(8001, gt=0, lt=65536)
    data_dir: Path = user_data_path("cstd")
