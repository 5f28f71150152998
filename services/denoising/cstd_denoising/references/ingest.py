"""Fills and searches the reference library. Every embedding is computed on this side."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read, subject_of
from cstd_denoising.imaging.intensity import normalised
from cstd_denoising.inference.engine import Engine
from cstd_denoising.references.embedder import BATCH
from cstd_denoising.references.finder import Finder
from cstd_denoising.references.screening import unfit
from cstd_denoising.reports import Ingested
from cstd_shared import schemas
from cstd_shared.errors import CstdError


def add(
    engine: Engine,
    finder: Finder,
    limits: Limits,
    members: list[Member],
    subject: str | None,
    *,
    lenient: bool,
) -> Ingested:
    """Stores the fit slices. If `lenient`, a file that cannot be read is counted, not raised."""
    left_out: Counter[str] = Counter()

    def fit_slices() -> Iterator[tuple[str, schemas.Picture]]:
        for member in members:
            try:
                scan = read(member.read(), limits)
                owner = subject_of(scan, member.name, subject)
            except CstdError as error:
                if not lenient:
                    raise
                left_out[error.code] += 1
                continue
            for image in (normalised(frame.pixels()) for frame in scan.frames):
                [noise] = engine.estimate([image])
                if reason := "annotated" if scan.annotated else unfit(image, noise):
                    left_out[reason] += 1
                else:
                    yield owner, schemas.Picture.of(image)

    ids, new, slices = [], 0, fit_slices()
    while batch := list(islice(slices, BATCH)):
        vectors = finder.embed([picture.pixels() for _, picture in batch])
        references = [
            schemas.NewReference(subject=owner, picture=picture, vector=vector)
            for (owner, picture), vector in zip(batch, vectors, strict=True)
        ]
        added = finder.retrieval.add(
            schemas.Addition(embedder=finder.embedder.id, references=references)
        )
        ids += added.ids
        new += added.new
    return Ingested(ids=ids, new=new, left_out=left_out)


def reembed(finder: Finder) -> int:
    """Gives every reference a vector of our embedder. An interrupted run goes on where it was."""
    renewed = 0
    renewal = schemas.Renewal(embedder=finder.embedder.id)
    while pictures := finder.retrieval.renew(renewal).pictures:
        vectors = finder.embed([picture.pixels() for picture in pictures.values()])
        renewal.vectors = dict(zip(pictures, vectors, strict=True))
        renewed += len(vectors)
    return renewed
