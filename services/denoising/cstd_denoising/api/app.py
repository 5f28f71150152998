"""Puts the denoising service together from its settings."""

from fastapi import FastAPI
from pydantic import SecretStr

from cstd_denoising.api import denoise, pacs, references
from cstd_denoising.api.jobs import Jobs
from cstd_denoising.api.pages import add_pages
from cstd_denoising.inference.devices import choose_device
from cstd_denoising.inference.engine import Engine
from cstd_denoising.network import weights
from cstd_denoising.pacs.dicomweb import Pacs
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.cache import Cache
from cstd_denoising.references.embedder import LazyEmbedder
from cstd_denoising.references.finder import Finder
from cstd_denoising.references.retrieval import Retrieval
from cstd_denoising.settings import Settings
from cstd_shared.logs import log
from cstd_shared.service import new_app


def create_app(settings: Settings) -> FastAPI:
    device = choose_device(settings.device)
    log.info("Computing on %s", device)
    model, model_id = weights.load(settings.weights or weights.SHIPPED)
    engine, redis_url = Engine(model, device), _revealed(settings.redis_url)
    finder = Finder(
        LazyEmbedder(settings.resnet_dir, device),
        Retrieval(str(settings.retrieval_url), _revealed(settings.retrieval_key) or settings.key),
        Cache(redis_url, settings.cache_seconds) if redis_url else None,
        settings.references,
        engine.workers.whole,
    )
    pipeline, jobs = Pipeline(engine, model_id, finder, settings), Jobs(settings)
    archive = None
    if settings.pacs_url:
        archive = Pacs(str(settings.pacs_url), _revealed(settings.pacs_authorization), settings)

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
        return {"status": "ready", "model": model_id, "device": str(device)}

    add_pages(app)
    return app


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
