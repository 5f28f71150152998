"""The errors of the domain. They know nothing of HTTP."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any


class CstdError(Exception):
    """`code` is stable, for programs; `detail` names the cause, for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail

    def __str__(self) -> str:
        return self.detail


class InvalidInput(CstdError):
    """Broken, empty or ambiguous."""


class UnsupportedFormat(CstdError):
    """Not a kind of file that is read here."""


class PassedOver(CstdError):
    """A sound object that should not be denoised."""


class TooLarge(CstdError):
    """Past a limit on bytes, pixels or frames."""


class NotFound(CstdError):
    """No such thing."""


class Conflict(CstdError):
    """At odds with what is stored or configured."""


class Unauthorized(CstdError):
    """The API key is missing or wrong."""


class Forbidden(CstdError):
    """From a web page on another origin."""


class Unavailable(CstdError):
    """Something that is needed does not answer now; a retry may work."""


class Code(Enum):
    """The base of each part's list of codes. A member is its kind of error, and what it means."""

    def __init__(self, kind: type[CstdError], meaning: str) -> None:
        self.kind, self.meaning = kind, meaning

    def __str__(self) -> str:
        return self.name.lower()

    def error(self, detail: str | None = None) -> CstdError:
        return self.kind(str(self), detail or self.meaning)


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's findings on one line, without the values that it found them in."""
    return "; ".join(
        ": ".join([*map(str, fault["loc"][-1:]), fault["msg"].removeprefix("Value error, ")])
        for fault in faults
    )
