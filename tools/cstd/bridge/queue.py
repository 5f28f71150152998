"""The series that are still to do, and why."""

import sqlite3
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

LONGEST_WAIT = 600
Standing = Literal["waiting", "failing", "given_up"]
Peer = Literal["orthanc", "denoiser", "destination", "bridge"]
JOBS = "SELECT series, since, due, failures, peer, reason, denoised, refused FROM queue"


class Job(NamedTuple):
    series: str
    since: float
    due: float | None
    """None once it is given up."""
    failures: int
    peer: Peer | None
    reason: str | None
    denoised: bool
    """Its results are in Orthanc, and only have to be forwarded."""
    refused: str | None
    """Which of its images the service refused."""

    @property
    def standing(self) -> Standing:
        return "given_up" if self.due is None else "failing" if self.failures else "waiting"


class Outage(NamedTuple):
    """While Orthanc's changes cannot be read, nothing new joins the queue."""

    since: float
    reason: str


class Queue:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def jobs(self) -> list[Job]:
        return [Job(*row) for row in self._db.execute(f"{JOBS} ORDER BY since, rowid")]

    def next(self) -> Job | None:
        """Series that fail come last, so that they hold up no other."""
        query = f"{JOBS} WHERE due <= ? ORDER BY failures, due, rowid LIMIT 1"
        row = self._db.execute(query, [time.time()]).fetchone()
        return Job(*row) if row else None

    def add(self, series: Iterable[str]) -> None:
        """In the caller's transaction. One that is already waiting keeps its age."""
        query = """REPLACE INTO queue (series, since) VALUES (:series,
            coalesce((SELECT since FROM queue WHERE series = :series AND due NOT NULL), :now))"""
        self._db.executemany(query, [{"series": id_, "now": time.time()} for id_ in series])

    def retry(self, series: Iterable[str]) -> None:
        with self._db:
            self.add(series)

    def wait(self, job: Job, seconds: float, reason: str) -> None:
        self._set(job, due=time.time() + seconds, failures=0, peer=None, reason=reason)

    def note_denoised(self, job: Job, refused: str | None) -> None:
        self._set(job, denoised=True, refused=refused)

    def postpone(self, job: Job, peer: Peer, reason: str) -> None:
        """Doubles the wait with each failure."""
        due = time.time() + min(1 << min(job.failures, 20), LONGEST_WAIT)
        self._set(job, due=due, failures=job.failures + 1, peer=peer, reason=reason)

    def give_up(self, job: Job, peer: Peer, reason: str) -> None:
        self._set(job, due=None, since=time.time(), peer=peer, reason=reason)

    def finish(self, job: Job) -> None:
        with self._db:
            self._db.execute("DELETE FROM queue WHERE series = ?", [job.series])

    def outage(self) -> Outage | None:
        row = self._db.execute("SELECT since, reason FROM outage").fetchone()
        return Outage(*row) if row else None

    def note_outage(self, reason: str | None) -> None:
        query = "INSERT INTO outage VALUES (1, ?, ?) ON CONFLICT (one) DO UPDATE SET reason = ?"
        with self._db:
            if reason:
                self._db.execute(query, [time.time(), reason, reason])
            else:
                self._db.execute("DELETE FROM outage")

    def _set(self, job: Job, **columns: object) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        with self._db:
            query = f"UPDATE queue SET {changes} WHERE series = ?"
            self._db.execute(query, [*columns.values(), job.series])
