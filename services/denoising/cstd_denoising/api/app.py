"""Puts the denoising service together from its settings."""

from dataclasses import replace

from fastapi import FastAPI

from cstd_denoising.api import denoise, pacs, references
from cstd_denoising.api.jobs import Jobs
from cstd_denoising.api.pages import add_pages
from cstd_denoising.assembly import finder_for, revealed, without_library
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.settings import Settings
from cstd_shared.logs import log
from cstd_shared.service import new_app


def create_app(settings: Settings) -> FastAPI:
    alone, jobs = without_library(settings), Jobs(settings)
    engine = alone.engine
    log.info("Computing on %s", engine.device)
    finder = finder_for(engine, settings)
    pipeline = replace(alone, finder=finder)
    archive = None
    if settings.pacs_url:
        archive = Pacs(str(settings.pacs_url), revealed(settings.pacs_authorization), settings)

    app = new_app(
        "cstd",
        settings.key,
        lambda path: pacs.JSON_BYTES if path == pacs.PULL else settings.max_bytes,
    )
    app.include_router(denoise.routes(pipeline, jobs))
    app.include_router(references.routes(engine, finder, settings, jobs))
    app.include_router(
        pacs.routes(pipeline, jobs, archive, with_sources=not settings.pacs_has_sources)
    )

    @app.get("/readyz", tags=["probes"])
    async def readyz() -> dict[str, str]:
        """The port opens once the networks are loaded. Redis and retrieval need not be up."""
        return {"status": "ready", "model": pipeline.model, "device": str(engine.device)}

    add_pages(app)
    return app
