"""The review page and the OpenAPI page. Neither loads anything from elsewhere."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

PAGE = Path(__file__).parent / "page"
POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
# Or a browser keeps some of the scripts for days, and mixes them with an upgrade's.
REVALIDATE = {"Cache-Control": "no-cache"}
TOUR = """\
MRI denoising by Cross-Subject Transformer Denoising. **Not a certified medical device.**

1. If the service has an API key, give it under **Authorize**.
2. Open **POST /v1/denoise**, choose a DICOM file as the body, and **Execute**.
3. **Download file** is the result. Its headers give the noise level that was found.

To see what was removed, use the [review page](./).
"""


class PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(REVALIDATE)
        return response


def add_pages(app: FastAPI) -> None:
    """Last, once the app has its routes. Addresses are relative, for a proxy with a prefix."""
    app.mount("/static/swagger", StaticFiles(directory=str(files("fastapi_offline") / "static")))
    app.mount("/static", PageFiles(directory=PAGE))

    @app.get("/", include_in_schema=False)
    async def review_page() -> Response:
        headers = {"Content-Security-Policy": POLICY, **REVALIDATE}
        return FileResponse(PAGE / "index.html", headers=headers)

    @app.get("/docs", include_in_schema=False)
    async def openapi_page() -> Response:
        return FileResponse(PAGE / "docs.html", headers=REVALIDATE)

    app.description, app.servers = TOUR, [{"url": "."}]
    app.openapi_tags = [{"name": name} for name in ("denoising", "library", "PACS", "probes")]
    _spell_out_examples(app.openapi())


def _spell_out_examples(specification: dict[str, Any]) -> None:
    """Swagger UI would send a parameter's own example along, and does not show a schema's."""
    for methods in specification["paths"].values():
        for operation in methods.values():
            for parameter in operation.get("parameters", []):
                example = json.dumps(parameter["schema"]["examples"][0]).strip('"')
                parameter["description"] += f" Example: `{example}`"
