"""Errors as RFC 9457 problem details, in both directions."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import httpx
from pydantic import BaseModel, Field, ValidationError

from cstd_shared import errors
from cstd_shared.errors import CstdError, Unavailable

MEDIA_TYPE = "application/problem+json"
STATUSES: dict[type[CstdError], int] = {
    errors.InvalidInput: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.UnsupportedFormat: 415,
    errors.PassedOver: 422,
    errors.Unavailable: 503,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause, for people.")

    @classmethod
    def of(cls, status: int, code: str, detail: str) -> "Problem":
        return cls(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def checked(response: httpx.Response, peer: str) -> httpx.Response:
    """Raises the error that one of our services answered with."""
    if response.is_success:
        return response
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:
        detail = f"The {peer} answered with status {response.status_code}."
        raise Unavailable(_unavailable(peer), detail) from None
    kinds = {status: kind for kind, status in STATUSES.items()}
    blame = f"The {peer} answered {problem.status}. " if response.is_server_error else ""
    raise kinds.get(problem.status, Unavailable)(problem.code, blame + problem.detail)


@contextmanager
def reaching(peer: str) -> Iterator[None]:
    """Translates httpx's errors, whose text can hold an address with a UID or a password."""
    try:
        yield
    except httpx.RequestError as error:
        detail = f"The {peer} cannot be reached ({_cause(error)})."
        raise Unavailable(_unavailable(peer), detail) from None


def _cause(error: BaseException) -> str:
    """With the system's own words, which tell a refused port from a wrong name or certificate."""
    root: BaseException | None = error
    while root and not isinstance(root, OSError):
        root = root.__cause__ or root.__context__
    words = root.strerror if isinstance(root, OSError) else None
    return type(error).__name__ + (f": {words}" if words else "")


def _unavailable(peer: str) -> str:
    return f"{peer.split()[0].lower()}_unavailable"
