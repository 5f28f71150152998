"""Fills and searches the reference library. Every embedding is computed on this side."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits, ends_request
from cstd_denoising.formats.names import with_companions
from cstd_denoising.formats.reading import read_member, subject_of
from cstd_denoising.formats.subjects import check_apart
from cstd_denoising.imaging.intensity import normalised
from cstd_denoising.inference.engine import Engine
from cstd_denoising.metrics import Timing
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
    if subject is None:
        check_apart(member.name for member in members)
    left_out: Counter[str] = Counter()
    timing = Timing()  # Each of its stages is a place to stop, if the caller has left.

    def fit_slices() -> Iterator[tuple[str, schemas.Picture]]:
        for member, companions in timing.each("decode", with_companions(members).items()):
            try:
                scan = read_member(member, limits, companions)
                owner = subject_of(scan, member.name, subject)
            except CstdError as error:
                if not lenient or ends_request(error):
                    raise
                left_out[error.code] += 1
                continue
            for image in (normalised(frame.pixels()) for frame in scan.frames):
                with timing("noise"):
                    [noise] = engine.estimate([image])
                if reason := "annotated" if scan.annotated else unfit(image, noise):
                    left_out[reason] += 1
                else:
                    yield owner, schemas.Picture.of(image)

    ids, new, slices = [], 0, fit_slices()
    while batch := list(islice(slices, BATCH)):
        with timing("embed"):
            vectors = finder.embed([picture.pixels() for _, picture in batch])
        references = [
            schemas.NewReference(subject=owner, picture=picture, vector=vector)
            for (owner, picture), vector in zip(batch, vectors, strict=True)
        ]
        addition = schemas.Addition(embedder=finder.embedder.id, references=references)
        with timing("retrieve"):
            added = finder.retrieval.add(addition)
        ids += added.ids
        new += added.new
    return Ingested(ids=ids, new=new, left_out=left_out)


def reembed(finder: Finder) -> int:
    """Gives every reference a vector of our embedder. An interrupted run goes on where it was."""
    renewed = 0
    renewal = schemas.Renewal(embedder=finder.embedder.id)
    while pictures := finder.retrieval.renew(renewal).pictures:
        with Timing()("embed"):
            vectors = finder.embed([picture.pixels() for picture in pictures.values()])
        renewal.vectors = dict(zip(pictures, vectors, strict=True))
        renewed += len(vectors)
    return renewed
