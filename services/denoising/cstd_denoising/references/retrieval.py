"""The client of the retrieval service."""

from typing import TypeVar

import httpx
from pydantic import BaseModel

from cstd_shared import schemas
from cstd_shared.errors import Forbidden, Unauthorized
from cstd_shared.library_codes import LibraryCode
from cstd_shared.problems import bearer, checked, reaching

PEER = "retrieval service"
TIMEOUT = httpx.Timeout(15, connect=1)
Answer = TypeVar("Answer", bound=BaseModel)


class Removal(BaseModel):
    subject: str


class Retrieval:
    def __init__(self, url: str, key: str | None) -> None:
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/v1/",
            headers={"Content-Type": "application/json", **bearer(key)},
            timeout=TIMEOUT,
            limits=httpx.Limits(keepalive_expiry=2),  # Sooner than the server hangs up.
            trust_env=False,
        )

    def add(self, addition: schemas.Addition) -> schemas.Added:
        return self._call(schemas.Added, "POST", "", addition)

    def search(self, search: schemas.Search) -> schemas.Found:
        return self._call(schemas.Found, "POST", "/search", search)

    def is_empty(self) -> bool:
        """Costs one lookup, in a library of any size."""
        return self._call(schemas.Emptiness, "GET", "/emptiness").library_is_empty

    def renew(self, renewal: schemas.Renewal) -> schemas.Outstanding:
        return self._call(schemas.Outstanding, "POST", "/renew", renewal)

    def listing(self, query: schemas.ReferenceQuery) -> schemas.Listing:
        return self._call(schemas.Listing, "POST", "/list", query)

    def subjects(self, query: schemas.SubjectQuery) -> schemas.Subjects:
        return self._call(schemas.Subjects, "POST", "/subjects", query)

    def describe(self, id_: str) -> schemas.Reference:
        return self._call(schemas.Reference, "GET", f"/{id_}")

    def picture(self, id_: str) -> schemas.Picture:
        return self._call(schemas.Picture, "GET", f"/{id_}/picture")

    def remove(self, id_: str) -> schemas.Removed:
        return self._call(schemas.Removed, "DELETE", f"/{id_}")

    def remove_subject(self, subject: str) -> schemas.Removed:
        return self._call(schemas.Removed, "POST", "/remove", Removal(subject=subject))

    def _call(
        self, answer: type[Answer], method: str, path: str, body: BaseModel | None = None
    ) -> Answer:
        content = body.model_dump_json() if body else None
        try:
            with reaching(PEER):
                response = checked(
                    self._http.request(method, f"references{path}", content=content), PEER
                )
        except (Unauthorized, Forbidden) as error:  # Our key is at fault, not the caller's.
            raise LibraryCode.RETRIEVAL_UNAVAILABLE.error(f"The {PEER} refuses our key.") from error
        return answer.model_validate_json(response.content)
