"""The settings that both services have."""

from ipaddress import ip_address
from typing import Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Environment(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CSTD_", env_ignore_empty=True, hide_input_in_errors=True
    )

    api_key: SecretStr | None = None
    proxy: SecretStr | None = None
    """The only proxy that images are sent through. HTTP_PROXY is set for other programs' sake."""

    @property
    def key(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None


class ServiceSettings(Environment):
    host: str = "127.0.0.1"
    port: int = Field(8000, gt=0, lt=65536)
    log_level: str = "INFO"
    stall_seconds: float = Field(60, gt=0)
    """For how long a caller may neither send its body nor read its answer."""
    stop_with_stdin: bool = False
    """Set by a parent process, so that killing it leaves no service behind."""

    @model_validator(mode="after")
    def _needs_key(self) -> Self:
        if not self.key and not is_loopback(self.host):
            raise ValueError(f"listening on {self.host} needs a key in CSTD_API_KEY")
        return self
