"""What earlier runs have written into an output folder."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cstd_denoising.reports import Entry
from cstd_shared.errors import Conflict

NAME = ".cstd-journal"


class Line(BaseModel):
    """Either a file that is about to be written, or a series whose files all are."""

    file: str | None = None
    fingerprint: str = ""
    entries: list[Entry] = []


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writers: dict[str, str] = {}
        self._finished: dict[str, list[Entry]] = {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / NAME).touch()
        for text in (folder / NAME).read_bytes().splitlines():
            with suppress(ValidationError):  # The last line of a run that was killed.
                self._note(Line.model_validate_json(text))

    def finished(self, fingerprint: str) -> list[Entry] | None:
        """The series' entries, if its results are all still there."""
        entries = self._finished.get(fingerprint)
        files = [entry.output for entry in entries or [] if entry.output]
        there = all(self._writers[f] == fingerprint and (self._folder / f).exists() for f in files)
        return entries if there else None

    def write(self, file: str, content: bytes, fingerprint: str = "") -> None:
        """Replaces only what cstd wrote, so never a source."""
        path = self._folder / file
        if path.exists() and file not in self._writers:
            raise Conflict("in_the_way", f"{path} is not from cstd, and would be overwritten.")
        self._append(Line(file=file, fingerprint=fingerprint))
        write_whole(path, content)

    def finish(self, fingerprint: str, entries: list[Entry]) -> None:
        self._append(Line(fingerprint=fingerprint, entries=entries))

    def _append(self, line: Line) -> None:
        self._note(line)
        with (self._folder / NAME).open("ab") as journal:
            journal.write(b"\n" + line.model_dump_json(exclude_defaults=True).encode())

    def _note(self, line: Line) -> None:
        if line.file:
            self._writers[line.file] = line.fingerprint
            self._finished.pop(line.fingerprint, None)
        else:
            self._finished[line.fingerprint] = line.entries


def write_whole(path: Path, content: bytes) -> None:
    """A reader never finds half a file, and a link at `path` is not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.part")
    partial.write_bytes(content)
    partial.replace(path)
