"""The library as people look through it: in pages, and by subjects' names or labels.

A page begins after a reference's number. Numbers only grow, so whatever is added or removed
meanwhile, turning the pages misses nothing. Every call belongs inside a transaction.
"""

import re

from cstd_retrieval.store import Store, Tally
from cstd_shared import schemas


def subject_meant(store: Store, text: str) -> str:
    """The hash of the subject with this name or, if there is none, with this label."""
    named = store.hashed(text)
    if len(text) < schemas.LABEL_DIGITS or store.tallies(named):
        return named
    labelled = _labelled(store, text)
    return labelled[0].subject if len(labelled) == 1 else named


def references(store: Store, query: schemas.ReferenceQuery) -> schemas.Listing:
    subject = query.subject and subject_meant(store, query.subject)
    total, before = store.counts(subject, query.after)
    page, offset = (
        store.page(subject, query.after, query.offset, query.limit),
        before + query.offset,
    )
    return schemas.Listing(
        total=total,
        offset=offset,
        next=max(page) if page and offset + len(page) < total else None,
        embedder=store.embedder(),
        references=list(page.values()),
    )


def subjects(store: Store, query: schemas.SubjectQuery) -> schemas.Subjects:
    if query.subject is None:
        tallies = store.tallies()
    else:
        tallies = sorted(
            {*store.tallies(store.hashed(query.subject)), *_labelled(store, query.subject)}
        )
    rest = [tally for tally in tallies if tally.first > query.after]
    page = rest[: query.limit]
    return schemas.Subjects(
        total=len(tallies),
        offset=len(tallies) - len(rest),
        next=page[-1].first if 0 < len(page) < len(rest) else None,
        references=sum(tally.references for tally in tallies),
        subjects=[
            schemas.Subject(
                subject=subject,
                label=subject[: schemas.LABEL_DIGITS],
                references=count,
                added=store.added(first),
            )
            for first, subject, count in page
        ],
    )


def _labelled(store: Store, text: str) -> list[Tally]:
    return store.tallies(text.lower()) if re.fullmatch("[0-9a-fA-F]+", text) else []
