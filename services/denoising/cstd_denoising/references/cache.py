"""Embeddings in Redis. It is optional, and a request never waits long for it."""

import hashlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from prometheus_client import Counter
from redis.backoff import NoBackoff
from redis.retry import Retry

from cstd_denoising.imaging.intensity import Pixels
from cstd_shared.logs import log
from cstd_shared.schemas import DIMENSIONS

PATIENCE_SECONDS = 0.03
REST_SECONDS = 5
LOOKUPS = Counter("cstd_cache_lookups", "Embeddings looked up in Redis.", ["result"])


def cache_key(embedder: str, image: Pixels) -> str:
    return f"cstd:{embedder}:{image.shape[0]}:{hashlib.sha256(image.data).hexdigest()}"


class Cache:
    def __init__(self, url: str, seconds: int) -> None:
        self._redis = redis.Redis.from_url(
            url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 0)
        )
        self._seconds = seconds
        # Socket timeouts don't cover name look-up, which is what hangs when a container is gone.
        self._worker = ThreadPoolExecutor(1)
        self._resting_until = 0.0
        self._worker.submit(self._attempt, self._redis.ping)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        values = None
        if time.monotonic() >= self._resting_until:
            answer = self._worker.submit(self._attempt, lambda: self._redis.mget(keys))
            try:
                values = answer.result(PATIENCE_SECONDS)
            except TimeoutError:
                self._rest()
        pairs = zip(keys, values or (), strict=False)
        found = {key: value for key, value in pairs if value and len(value) == 4 * DIMENSIONS}
        LOOKUPS.labels("hit").inc(len(found))
        LOOKUPS.labels("miss").inc(len(keys) - len(found))
        return found

    def put(self, vectors: dict[str, bytes]) -> None:
        if vectors and time.monotonic() >= self._resting_until:
            writes = self._redis.pipeline(transaction=False)
            for key, vector in vectors.items():
                writes.set(key, vector, ex=self._seconds)
            self._worker.submit(self._attempt, writes.execute)

    def _attempt(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except redis.RedisError:
            return self._rest()

    def _rest(self) -> None:
        log.warning("Redis does not answer; going without it for %d s", REST_SECONDS)
        self._resting_until = time.monotonic() + REST_SECONDS
