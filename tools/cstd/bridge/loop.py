"""Works the queue off, and decides what follows from each failure."""

import logging
import sqlite3
import time

from cstd.bridge.changes import Changes
from cstd.bridge.ledger import Ledger
from cstd.bridge.orthanc import DOWN, FORWARD_FAILED, MISSING, Orthanc, Series
from cstd.bridge.queue import Job, Peer, Queue
from cstd.bridge.results import Results
from cstd.bridge.rules import Rules
from cstd.bridge.selection import Arriving, Selection
from cstd.client import PEER, Client
from cstd_shared.codes import RequestCode
from cstd_shared.errors import CstdError, InvalidInput, TooLarge, Unavailable
from cstd_shared.logs import log, log_event, log_fault

POLL_SECONDS = 1
PEERS: dict[str, Peer] = {DOWN: "orthanc", MISSING: "orthanc", FORWARD_FAILED: "destination"}


class Bridge:
    def __init__(
        self,
        orthanc: Orthanc,
        client: Client,
        db: sqlite3.Connection,
        rules: Rules,
        forward_to: str | None,
    ) -> None:
        self._orthanc, self._rules, self._forward_to = orthanc, rules, forward_to
        self._changes, self._queue, self._ledger = Changes(orthanc, db), Queue(db), Ledger(db)
        self._results = Results(orthanc, client, self._ledger)

    def run(self) -> None:
        while True:
            if not self.step():
                time.sleep(POLL_SECONDS)

    def step(self) -> bool:
        """Reads Orthanc's changes and takes up one series. False if there was nothing to do."""
        if job := self._queue.next() if self._caught_up() else None:
            self._attempt(job)
        return job is not None

    def _caught_up(self) -> bool:
        earlier = self._queue.outage()
        try:
            self._changes.catch_up()
        except CstdError as error:
            if not earlier or earlier.reason != error.detail:
                log_event("waiting", logging.WARNING, peer="orthanc", detail=error.detail)
                self._queue.note_outage(error.detail)
            return False
        if earlier:
            log.info("Orthanc answers.")
            self._queue.note_outage(None)
        return True

    def _attempt(self, job: Job) -> None:
        try:
            self._process(job)
        except Arriving as arriving:
            self._queue.wait(job, POLL_SECONDS, str(arriving))
        except CstdError as error:
            peer = _culprit(error)
            # What the service says of a file could quote it.
            told = isinstance(error, Unavailable) or peer != "denoiser"
            reason = error.detail if told else f"The service refused it: {error.code}."
            cut_off = error.code == str(RequestCode.TRUNCATED)
            if isinstance(error, TooLarge | InvalidInput) and not cut_off:
                self._give_up(job, peer, reason)
            else:
                self._postpone(job, peer, reason)
        except Exception as error:
            log_fault(error)
            self._postpone(job, "bridge", f"The log has this {type(error).__name__}.")

    def _process(self, job: Job) -> None:
        refused = job.refused
        if not job.denoised or not self._results.are_at_hand(job.series):
            series = self._orthanc.series(job.series)
            if series is None and job.failures:  # Not one that no rule may have wanted.
                return self._give_up(job, "orthanc", "It was deleted before it was done.")
            refused = self._denoise(series) if series else None
            self._queue.note_denoised(job, refused)
        if self._forward_to:
            self._results.forward(job.series, self._forward_to, after_failure=job.failures > 0)
        if refused:
            return self._give_up(job, "denoiser", f"The service refused images: {refused}.")
        return self._queue.finish(job)

    def _denoise(self, series: Series) -> str | None:
        """Says which images were refused."""
        selection = Selection(self._orthanc, series)
        if (rule := selection.rule(self._rules)) is None:
            return None
        candidates = selection.candidates(rule, self._ledger.choice(series.id_))
        refused = self._results.make(series, rule, candidates)
        self._results.delete_doubles(series.id_)
        return ", ".join(f"{count} {code}" for code, count in refused.items()) or None

    def _postpone(self, job: Job, peer: Peer, reason: str) -> None:
        _log("will be tried again", logging.WARNING, job, peer, reason)
        self._queue.postpone(job, peer, reason)

    def _give_up(self, job: Job, peer: Peer, reason: str) -> None:
        _log("given up", logging.ERROR, job, peer, reason)
        self._queue.give_up(job, peer, reason)


def _culprit(error: CstdError) -> Peer:
    if error.code == str(RequestCode.NO_SPACE) and PEER not in error.detail:
        return "bridge"  # Its own temporary folder.
    return PEERS.get(error.code, "denoiser")


def _log(message: str, level: int, job: Job, peer: Peer, detail: str) -> None:
    """Orthanc's ids are hashes of patients' ids, so the log has only their start."""
    log_event(message, level, orthanc_id=job.series[:8], peer=peer, detail=detail)
