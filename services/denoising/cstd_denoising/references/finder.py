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
from cstd_denoising.references.embedder import BATCH, Embedder, LazyEmbedder
from cstd_denoising.references.retrieval import Retrieval
from cstd_denoising.reports import RetrievalStatus
from cstd_shared import schemas
from cstd_shared.errors import Conflict, Unavailable
from cstd_shared.logs import log

SLAB = 5.0  # Millimetres. Slices this close look alike to the embedder, and share one search.
PRIOR_CANDIDATES = 3  # Unlike strangers, the next few are worth a closer look.
AT_A_TIME = 8  # Images that are embedded. Another request's single slice waits for them.
SERIES = Counter("cstd_series", "Series, by whether they had references or why not.", ["retrieval"])


@dataclass(frozen=True)
class Chosen:
    status: RetrievalStatus
    ids: dict[Frame, list[str]] = field(default_factory=dict)
    pictures: dict[str, schemas.Picture] = field(default_factory=dict)

    def pixels(self, frame: Frame) -> list[Pixels]:
        return [self.pictures[id_].pixels() for id_ in self.ids.get(frame, [])]


@dataclass
class Finder:
    load_embedder: LazyEmbedder
    retrieval: Retrieval
    cache: Cache | None
    count: int
    worker: Executor
    _was_filled: bool = False
    """At the last search. While it is, to ask before embedding would only cost time."""

    @property
    def embedder(self) -> Embedder:
        return self.load_embedder()

    def choose(self, stacks: Sequence[Stack], options: Options, timing: Timing) -> Chosen:
        """For all of a series or for none of it, so that its slices are treated alike."""
        if options.reference == "none" or options.output == "noise" or not stacks:
            chosen = Chosen("off")
        elif options.reference == "auto":
            slabs = [slab for stack in stacks for slab in stack.slabs(SLAB)]
            chosen = self._nearest(slabs, options, timing, own=False)
        else:
            ids = options.reference.split(",")
            with timing("retrieve"):
                pictures = {id_: self.retrieval.picture(id_) for id_ in ids}
            chosen = Chosen("used", {f: ids for stack in stacks for f in stack.frames}, pictures)
        SERIES.labels(chosen.status).inc()
        return chosen

    def choose_prior(self, frames: Sequence[Frame], options: Options, timing: Timing) -> Chosen:
        """The nearest among the slices that the library has of this same subject."""
        if not (options.subject or frames[0].scan.subject):
            return Chosen("empty")
        return self._nearest([[frame] for frame in frames], options, timing, own=True)

    def _nearest(
        self, slabs: list[list[Frame]], options: Options, timing: Timing, *, own: bool
    ) -> Chosen:
        middles = [slab[len(slab) // 2] for slab in slabs]
        subject, count = options.subject or middles[0].scan.subject, self.count
        try:
            with timing("retrieve"):
                if not self._was_filled and self.retrieval.is_empty():
                    return Chosen("empty")
            count = PRIOR_CANDIDATES if own else count
            found = self.search(middles, subject, count, timing, with_pictures=True, own=own)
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
        own: bool = False,
    ) -> schemas.Found:
        """The frames are one subject's, whose `own` slices alone are searched, or else left out."""
        found = schemas.Found(hits=[])
        for start in range(0, len(frames), BATCH):
            with timing("embed"):
                vectors = self._cached([frame.pixels() for frame in frames[start : start + BATCH]])
            search = schemas.Search(
                embedder=self.embedder.id,
                vectors=vectors,
                count=count,
                subject=subject if own else None,
                not_subject=None if own else subject,
                with_pictures=with_pictures,
            )
            with timing("retrieve"):
                more = self.retrieval.search(search)
            self._was_filled = not more.library_is_empty
            found.hits += more.hits
            found.pictures |= more.pictures
        return found

    def embed(self, images: Sequence[Pixels]) -> list[bytes]:
        runs = (images[n : n + AT_A_TIME] for n in range(0, len(images), AT_A_TIME))
        vectors = (v for run in runs for v in self.worker.submit(self.embedder, run).result())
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
