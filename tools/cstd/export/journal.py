"""What earlier runs have written into an output folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from cstd.export.writing import foreign, in_the_way, write_whole
from cstd_denoising.reports import Entry

NAME = ".cstd-journal"


class Line(BaseModel):
    """Either a file that is about to be written, or a series whose files all are."""

    file: str | None = None
    fingerprint: str = ""
    source: list[str] = []
    """Digests, any one of which identifies the file's source. Version 0.3 wrote none."""
    entries: list[Entry] = []


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, Line] = {}
        self._finished: dict[str, list[Entry]] = {}
        self._source_uids: dict[str | None, str | None] = {}
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / NAME).is_symlink():
            raise foreign(folder / NAME)
        with self._opened() as journal:
            journal.seek(0)
            for text in journal:
                with suppress(ValidationError):  # The last line of a run that was killed.
                    self._note(Line.model_validate_json(text))

    def finished(self, fingerprint: str) -> list[Entry] | None:
        """The series' entries, if its results are all still there."""
        entries = self._finished.get(fingerprint)
        for file in (entry.output for entry in entries or [] if entry.output):
            line = self._written.get(file)
            if not (line and line.fingerprint == fingerprint and (self._folder / file).exists()):
                return None
        return entries

    def has(self, file: str) -> bool:
        return file in self._written and os.path.lexists(self._folder / file)

    def source_uid(self, file: str) -> str | None:
        """Of a result whose source no digest identifies."""
        return None if self._written[file].source else self._source_uids.get(file)

    def check(self, file: str, source: Sequence[str] = ()) -> None:
        """A file replaces only what cstd made of the same source."""
        path = self._folder / file
        if not path.parent.resolve().is_relative_to(self._folder.resolve()):
            raise in_the_way(f"A link leads {path} out of the output folder.")
        if not os.path.lexists(path):
            return
        if file not in self._written:
            raise foreign(path)
        if (earlier := self._written[file].source) and not set(earlier) & set(source):
            raise self.of_another(file)

    def of_another(self, file: str) -> Exception:
        path = self._folder / file
        return in_the_way(f"{path} is another source's result, and would be overwritten.")

    def write(
        self, file: str, content: bytes, fingerprint: str = "", source: Sequence[str] = ()
    ) -> None:
        self.check(file, source)
        self._append(Line(file=file, fingerprint=fingerprint, source=list(source)))
        write_whole(self._folder / file, content)

    def finish(self, fingerprint: str, entries: list[Entry]) -> None:
        self._append(Line(fingerprint=fingerprint, entries=entries))

    def _opened(self) -> IO[bytes]:
        return (self._folder / NAME).open("a+b")

    def _append(self, line: Line) -> None:
        self._note(line)
        with self._opened() as journal:
            journal.write(b"\n" + line.model_dump_json(exclude_defaults=True).encode())

    def _note(self, line: Line) -> None:
        if line.file:
            self._written[line.file] = line
            self._finished.pop(line.fingerprint, None)
        else:
            self._finished[line.fingerprint] = line.entries
            self._source_uids |= {entry.output: entry.source_uid for entry in line.entries}
