"""The denoising service's settings."""

from pathlib import Path

from pydantic import Field, HttpUrl, SecretStr

from cstd_denoising.formats.limits import Limits
from cstd_shared.settings import ServiceSettings


class Settings(ServiceSettings, Limits):
    retrieval_url: HttpUrl = HttpUrl("http://127.0.0.1:8001")
    retrieval_key: SecretStr | None = None
    """When it is not the API key."""
    redis_url: SecretStr | None = None
    cache_seconds: int = Field(24 * 3600, gt=0)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d{1,2})?)$")
    weights: Path | None = None
    resnet_dir: Path | None = None
    references: int = Field(1, ge=1, le=8)
    """Retrieved for each slice."""
    jobs: int = Field(2, ge=1)
    """Requests that hold images in memory at once, and one more if it is small."""
    queue: int = Field(16, ge=0)
    """Requests that wait on disk for their turn. Any more get 503."""
    pacs_url: HttpUrl | None = None
    """The DICOMweb root that series are pulled from and results are stored at."""
    pacs_authorization: SecretStr | None = None
    pacs_has_sources: bool = False
    """Whether STOW-RS may store the results alone."""
