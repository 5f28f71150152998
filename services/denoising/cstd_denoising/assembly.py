"""Puts the pipeline together from its settings."""

from pydantic import SecretStr

from cstd_denoising.inference.devices import choose_device
from cstd_denoising.inference.engine import Engine
from cstd_denoising.network import weights
from cstd_denoising.pipeline import Pipeline
from cstd_denoising.references.cache import Cache
from cstd_denoising.references.embedder import LazyEmbedder
from cstd_denoising.references.finder import Finder
from cstd_denoising.references.retrieval import Retrieval
from cstd_denoising.settings import Settings


def without_library(settings: Settings) -> Pipeline:
    model, model_id = weights.load(settings.weights or weights.SHIPPED)
    return Pipeline(Engine(model, choose_device(settings.device)), model_id, None, settings)


def finder_for(engine: Engine, settings: Settings) -> Finder:
    redis_url = revealed(settings.redis_url)
    return Finder(
        LazyEmbedder(settings.resnet_dir, engine.device),
        Retrieval(str(settings.retrieval_url), revealed(settings.retrieval_key) or settings.key),
        Cache(redis_url, settings.cache_seconds) if redis_url else None,
        settings.references,
        engine.workers.whole,
    )


def revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
