"""Reads Orthanc's list of changes into the queue.

A change's number alone is no bookmark: a database that is replaced or restored gives the same
numbers out again. So the bridge keeps a trail of marks, which are whole changes that it has read,
and goes on from the newest that Orthanc still has.
"""

import sqlite3

from cstd.bridge.ledger import Ledger
from cstd.bridge.orthanc import Change, Orthanc
from cstd.bridge.queue import Queue
from cstd_shared.logs import log

RECENT_MARKS = 100
THINNING = """DELETE FROM marks
    WHERE number NOT IN (SELECT number FROM marks ORDER BY number DESC LIMIT ?)
    AND number NOT IN (SELECT max(number) FROM marks GROUP BY substr(time, 1, 8))"""


class Changes:
    def __init__(self, orthanc: Orthanc, db: sqlite3.Connection) -> None:
        self._orthanc, self._db = orthanc, db

    def catch_up(self) -> None:
        while changes := self._unread():
            ledger = Ledger(self._db)
            # Not StableSeries: Orthanc never reports that for one that settles across a restart.
            new = (c.id_ for c in changes if c.kind == "NewInstance")
            grown = [self._orthanc.parent(id_) for id_ in new if not ledger.is_result(id_)]
            with self._db:  # So that a crash between the two loses no series.
                Queue(self._db).add(dict.fromkeys(filter(None, grown)))
                self._mark(changes[-1])
                self._db.execute(THINNING, [RECENT_MARKS])

    def _unread(self) -> list[Change]:
        went_back = False
        while mark := self._newest_mark():
            if mark.kind is None:
                self._mark_history(mark.number)
                continue
            page = self._orthanc.changes(mark.number - 1)
            if page[:1] == [mark]:
                return page[1:]
            if not went_back:
                log.info("Orthanc no longer has the last change that was read; going back.")
            went_back = True
            with self._db:
                self._db.execute("DELETE FROM marks WHERE number = ?", [mark.number])
        return self._orthanc.changes(0)

    def _mark_history(self, read: int) -> None:
        """A state of format 1 has only a number. It gets a trail, with ever longer steps back."""
        steps = range(read.bit_length() + 1) if self._orthanc.has_counted_to(read) else ()
        pages = [self._orthanc.changes(max(0, read - 2**step)) for step in steps]
        with self._db:
            self._db.execute("DELETE FROM marks")
            for page in pages:
                seen = [change for change in page if change.number <= read]
                for change in seen[:1] + seen[-1:]:
                    self._mark(change)

    def _newest_mark(self) -> Change | None:
        row = self._db.execute("SELECT * FROM marks ORDER BY number DESC LIMIT 1").fetchone()
        return Change(*row) if row else None

    def _mark(self, change: Change) -> None:
        self._db.execute("REPLACE INTO marks VALUES (?, ?, ?, ?)", change)
