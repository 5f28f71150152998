"""The request that is being served, as any code that works for it can see it, in any thread."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cstd_shared.errors import CstdError

REQUEST_ID = "X-Request-Id"


class Abandoned(BaseException):
    """The caller has left. As with a cancellation, no handler of errors may swallow it."""


@dataclass
class Call:
    receive: Callable[[], Awaitable[Mapping[str, Any]]]
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    """Never the caller's own, which could name a patient."""
    abandoned: bool = False
    failure: CstdError | None = None

    async def departure(self) -> None:
        """Returns when the caller has left. It discards what is still unread of the body."""
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.abandoned = True


CALL: ContextVar[Call] = ContextVar("call")


def request_id() -> str | None:
    call = CALL.get(None)
    return call.id if call else None


def stop_if_abandoned() -> None:
    """For long work, between its steps."""
    if (call := CALL.get(None)) and call.abandoned:
        raise Abandoned
