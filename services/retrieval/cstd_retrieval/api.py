"""The retrieval service's routes. Only the denoising service calls them."""

from typing import Annotated

from fastapi import Body, FastAPI

from cstd_retrieval.library import Library
from cstd_retrieval.settings import Settings
from cstd_shared import schemas
from cstd_shared.service import new_app

MAX_BYTES = 512 << 20  # A batch of the largest slices.


def create_app(settings: Settings) -> FastAPI:
    library = Library(settings.data_dir, settings.exact_up_to)
    app = new_app("cstd retrieval service", settings.key, lambda _: MAX_BYTES)

    @app.get("/readyz")
    async def readyz() -> dict[str, str]:
        """The index is built before the port opens."""
        return {"status": "ready"}

    @app.post("/v1/references")
    def add(addition: schemas.Addition) -> schemas.Added:
        return library.add(addition)

    # A subject's name travels in a body, which no proxy logs.
    @app.post("/v1/references/list")
    def listing(query: schemas.ReferenceQuery) -> schemas.Listing:
        return library.listing(query)

    @app.post("/v1/references/subjects")
    def subjects(query: schemas.SubjectQuery) -> schemas.Subjects:
        return library.subjects(query)

    @app.post("/v1/references/search")
    def search(query: schemas.Search) -> schemas.Found:
        return library.search(query)

    @app.get("/v1/references/emptiness")
    def emptiness() -> schemas.Emptiness:
        return schemas.Emptiness(library_is_empty=library.is_empty())

    @app.post("/v1/references/renew")
    def renew(renewal: schemas.Renewal) -> schemas.Outstanding:
        return library.renew(renewal)

    @app.post("/v1/references/remove")
    def remove_subject(subject: Annotated[str, Body(embed=True)]) -> schemas.Removed:
        return library.remove_subject(subject)

    @app.get("/v1/references/{id}")
    def describe(id: str) -> schemas.Reference:
        return library.describe(id)

    @app.get("/v1/references/{id}/picture")
    def picture(id: str) -> schemas.Picture:
        return library.picture(id)

    @app.delete("/v1/references/{id}")
    def remove(id: str) -> schemas.Removed:
        return library.remove(id)

    return app
