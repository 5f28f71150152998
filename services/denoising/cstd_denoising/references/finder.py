"""Finds each slice's references: embeds it, and asks the retrieval service."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

from prometheus_client import Counter

from cstd_denoising.formats.scan import Frame
from cstd_denoising.formats.stacks import Stack
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.metrics import Timing
from cstd_denoising.options import Options
from cstd_denoising.references.cache import Cache, cache_key
from cstd_denoising.references.embedder import BATCH, Embedder
from cstd_denoising.references.retrieval import Retrieval
from cstd_denoising.reports import RetrievalStatus
from cstd_shared import schemas
from cstd_shared.errors import Conflict, Unavailable
from cstd_shared.logs import log

SLAB = 5.0  # Millimetres. Slices this close look alike to the embedder, and share one search.
SERIES = Counter("cstd_series", "Series, by whether they had references or why not.", ["retrieval"])


@dataclass(frozen=True)
class Chosen:
    status: RetrievalStatus
    ids: dict[Frame, list[str]] = field(default_factory=dict)
    pictures: dict[str, schemas.Picture] = field(default_factory=dict)

    def pixels(self, frame: Frame) -> list[Pixels]:
        return [self.pictures[id_].pixels() for id_ in self.ids.get(frame, [])]


@dataclass(frozen=True)
class Finder:
    embedder: Embedder
    retrieval: Retrieval
    cache: Cache | None
    count: int
    worker: Executor

    def choose(self, stacks: Sequence[Stack], options: Options, timing: Timing) -> Chosen:
        """For all of a series or for none of it, so that its slices are treated alike."""
        chosen = self._choose(stacks, options, timing)
        SERIES.labels(chosen.status).inc()
        return chosen

    def _choose(self, stacks: Sequence[Stack], options: Options, timing: Timing) -> Chosen:
        if options.reference == "none" or options.output == "noise":
            return Chosen("off")
        if options.reference != "auto":
            ids = options.reference.split(",")
            with timing("retrieve"):
                pictures = {id_: self.retrieval.picture(id_) for id_ in ids}
            return Chosen("used", {f: ids for stack in stacks for f in stack.frames}, pictures)
        slabs = [slab for stack in stacks for slab in stack.slabs(SLAB)]
        middles = [slab[len(slab) // 2] for slab in slabs]
        try:
            subject = options.subject or middles[0].scan.subject
            found = self.search(middles, subject, self.count, timing, with_pictures=True)
        except (Unavailable, Conflict) as error:
            log.warning("No references: %s", error)
            if options.require_retrieval:
                raise Unavailable(error.code, error.detail) from error
            return Chosen("unavailable")
        pairs = zip(slabs, found.hits, strict=True)
        nearest = {frame: [hit.id for hit in hits] for slab, hits in pairs for frame in slab}
        return Chosen("used" if found.pictures else "empty", nearest, found.pictures)

    def search(
        self,
        frames: Sequence[Frame],
        subject: str | None,
        count: int,
        timing: Timing,
        *,
        with_pictures: bool,
    ) -> schemas.Found:
        """The frames are one subject's, whose own slices are left out."""
        found = schemas.Found(hits=[])
        for start in range(0, len(frames), BATCH):
            with timing("embed"):
                vectors = self._cached([frame.pixels() for frame in frames[start : start + BATCH]])
            search = schemas.Search(
                embedder=self.embedder.id,
                vectors=vectors,
                count=count,
                not_subject=subject,
                with_pictures=with_pictures,
            )
            with timing("retrieve"):
                more = self.retrieval.search(search)
            found.hits += more.hits
            found.pictures |= more.pictures
        return found

    def embed(self, images: Sequence[Pixels]) -> list[bytes]:
        if not images:
            return []
        vectors = self.worker.submit(self.embedder, images).result()
        return [vector.astype("<f4").tobytes() for vector in vectors]

    def _cached(self, images: list[Pixels]) -> list[bytes]:
        if self.cache is None:
            return self.embed(images)
        keys = [cache_key(self.embedder.id, image) for image in images]
        known = self.cache.get(keys)
        missing = {key: image for key, image in zip(keys, images, strict=True) if key not in known}
        made = dict(zip(missing, self.embed(list(missing.values())), strict=True))
        self.cache.put(made)
        return [known.get(key) or made[key] for key in keys]
