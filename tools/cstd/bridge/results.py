"""Gives each image of a series exactly one result in Orthanc, and forwards it once.

Every step can be repeated after a crash, since a repeat has the same UIDs.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

from cstd.bridge.ledger import Choice, Ledger, Result
from cstd.bridge.orthanc import Orthanc, Series
from cstd.bridge.rules import Rule
from cstd.bridge.selection import Candidates
from cstd.client import Client
from cstd_denoising.formats.containers import Member, spool
from cstd_denoising.pacs.dicom_json import Attributes
from cstd_denoising.pacs.priors import blames_prior
from cstd_denoising.reports import Entry
from cstd_shared.errors import CstdError
from cstd_shared.logs import digest, log_event

# Orthanc does not say how far a failed C-STORE got, so this many can be sent twice.
FORWARDED_AT_ONCE = 32
Answers = Iterator[tuple[Entry, bytes | None]]


@dataclass(frozen=True)
class Results:
    orthanc: Orthanc
    client: Client
    ledger: Ledger

    def make(self, series: Series, rule: Rule, candidates: Candidates) -> Counter[str]:
        """Counts the images that the service refused, by their code."""
        known = self.ledger.results(series.id_)
        present = self._present(series.id_)
        with spool() as file:
            sources = [_kept(file, id_, self.orthanc.file(id_)) for id_ in series.instances]
            digests = {source.name: _fingerprint(source.read()) for source in sources}
            standing = {s: one.source_digest for s, one in known.items() if one.id_ in present}
            if digests.items() <= standing.items():
                return Counter()
            # The whole series goes, since a late image needs its neighbours.
            choice, answers = self._denoised(sources, rule, candidates)
            outcomes, refused = Counter[str](), Counter[str]()
            for entry, content in answers:
                if entry.name not in digests:
                    continue
                old, uid = known.get(entry.name), digest(entry.result_uid or "")
                same = old is not None and old.uid_digest == uid
                if old and not same and old.id_ in present:
                    self.orthanc.delete(old.id_)
                    outcomes["withdrawn_but_forwarded" if old.forwarded else "withdrawn"] += 1
                if content is None:
                    outcomes[entry.status] += 1
                    refused.update([str(entry.code)] if entry.status == "refused" else [])
                elif not same or standing.get(entry.name) != digests[entry.name]:
                    id_, parent = self.orthanc.store(content)
                    forwarded = bool(old and same and old.forwarded)
                    result = Result(entry.name, digests[entry.name], uid, id_, parent, forwarded)
                    self.ledger.record(series.id_, choice, result)
                    outcomes["stored"] += 1
        level = logging.WARNING if outcomes["withdrawn_but_forwarded"] else logging.INFO
        names = {"orthanc_id": series.id_[:8], "series": digest(series.uid)}
        log_event("denoised", level, **names, outcomes=outcomes)
        return refused

    def delete_doubles(self, series: str) -> None:
        """Earlier results that the ledger lacks: it was lost, or a crash came before the entry."""
        known = self.ledger.results(series)
        present = self._present(series)
        sources = {source for source, result in known.items() if result.id_ in present}
        for id_ in present - {result.id_ for result in known.values()}:
            uid = _source_uid(self.orthanc.header(id_))
            if uid and self.orthanc.lookup(uid) & sources:
                self.orthanc.delete(id_)

    def are_at_hand(self, series: str) -> bool:
        return set(self._unforwarded(series)) <= self._present(series)

    def forward(self, series: str, modality: str, *, after_failure: bool) -> None:
        """After a failure it starts with one, so that it gets up to an image that is refused."""
        present = self._present(series)
        due = [id_ for id_ in self._unforwarded(series) if id_ in present]
        size, sent = 1 if after_failure else FORWARDED_AT_ONCE, 0
        while batch := due[sent : sent + size]:
            self.orthanc.forward(modality, batch)
            self.ledger.note_forwarded(batch)
            size, sent = min(2 * size, FORWARDED_AT_ONCE), sent + len(batch)
        if sent:
            log_event("forwarded", orthanc_id=series[:8], images=sent)

    def _denoised(
        self, sources: list[Member], rule: Rule, candidates: Candidates
    ) -> tuple[Choice, Answers]:
        """With the first guide and the first prior that the service accepts."""
        guides, priors = iter(candidates.guides), iter(candidates.priors)
        guide, prior = next(guides, None), next(priors, None)
        while True:
            options = rule.options(guide.uid if guide else None, prior.uid if prior else None)
            helping = (id_ for other in (guide, prior) if other for id_ in other.instances)
            files = chain(
                sources, (Member(id_, partial(self.orthanc.file, id_)) for id_ in helping)
            )
            answers = self.client.denoise_series(files, options)
            try:
                first = next(answers)
            except CstdError as error:
                if guide and error.code.startswith("guide_"):
                    guide = next(guides, None)
                elif prior and blames_prior(error):
                    prior = next(priors, None)
                else:
                    raise
                log_event("guide or prior refused", logging.WARNING, code=error.code)
            else:
                choice = Choice(guide.id_ if guide else None, prior.id_ if prior else None)
                return choice, chain([first], answers)

    def _unforwarded(self, series: str) -> list[str]:
        return [
            result.id_ for result in self.ledger.results(series).values() if not result.forwarded
        ]

    def _present(self, series: str) -> set[str]:
        """All that Orthanc has in the series that hold this one's results."""
        parents = {result.parent for result in self.ledger.results(series).values()}
        return {
            id_ for found in map(self.orthanc.series, parents) if found for id_ in found.instances
        }


def _kept(file: IO[bytes], name: str, content: bytes) -> Member:
    """So that what is sent is what was hashed, even if a correction arrives meanwhile."""
    start, size = file.seek(0, 2), file.write(content)

    def read() -> bytes:
        file.seek(start)
        return file.read(size)

    return Member(name, read)


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _source_uid(result: Attributes) -> str | None:
    """A result names its own source first."""
    with suppress(LookupError):
        if evidence := result.get("SourceImageEvidenceSequence"):
            images = evidence[0]["ReferencedSeriesSequence"][0]["ReferencedSOPSequence"]
        else:
            images = result["SourceImageSequence"]
        return str(images[0]["ReferencedSOPInstanceUID"])
    return None
