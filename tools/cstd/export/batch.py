"""Denoises an export into a folder, one series at a time, and resumes."""

import errno
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from cstd.client import Client
from cstd.export.folders import UNBOUNDED
from cstd.export.journal import Journal
from cstd.export.sending import Job
from cstd.export.writing import in_the_way
from cstd_denoising.formats.codes import FileCode
from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.series import Series, group, identify
from cstd_denoising.reports import Entry, Report
from cstd_shared.errors import Conflict, CstdError, InvalidInput

Results = Iterable[tuple[Entry, bytes | None]]
Advance = Callable[[int], object]
# Journals hold fingerprints, so an option that is added later counts only where it is set.
ALWAYS_IN_FINGERPRINT = (
    *("strength", "sigma", "reference", "neighbours"),
    *("guide", "force", "output", "require_retrieval"),
)
BAD_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EINVAL)


class Batch:
    """One run from a source into a folder."""

    def __init__(self, client: Client, source: Path, folder: Path, job: Job, report: str) -> None:
        """`report` is the path in the folder that the report gets."""
        self._client, self._source, self._folder, self.job = client, source.resolve(), folder, job
        self.report, self._journal = Report(model=client.model(), entries=[]), Journal(folder)
        self._report_name = report
        self._journal.check(report)
        self._helping = [(file.name, _digest(file.read())) for file in job.helping]

    def add(self, series: Series, make: Callable[[list[Member]], Results] | None = None) -> None:
        """Writes what `make` gives for its files, unless that is there. By default, `results`."""
        if role := self.job.role_of(series):
            self.report.entries += [Entry(name=file.name, status=role) for file in series.members]
            return
        digests = {}
        for member in series.members:
            try:
                digests[member] = _digest(member.read())
            except InvalidInput as error:
                self.report.entries.append(Entry.rejecting(member.name, error))
        fingerprint = self._fingerprint([(file.name, digest) for file, digest in digests.items()])
        entries = self._journal.finished(fingerprint) if digests else []
        if entries is None:
            # A source is the same if its content is, or its place and its series.
            sources = {
                file: [digest, _digest(repr((str(self._source), file.name, series.name)).encode())]
                for file, digest in digests.items()
            }
            entries = self._written(sources, make or self.results, fingerprint)
            # What a retry might do better is not recorded as finished.
            if not any(e.status == "refused" or e.retrieval == "unavailable" for e in entries):
                self._journal.finish(fingerprint, entries)
        self.report.entries += entries

    def results(self, files: list[Member]) -> Iterator[tuple[Entry, bytes | None]]:
        """What the service makes of the files, and a copy of each sidecar of a result."""
        sidecars, denoised = [], False
        for entry, content in self.job.results(self._client, files):
            denoised |= content is not None and self.job.options.output == "image"
            if entry.code == str(FileCode.SIDECAR):
                sidecars.append(entry)
            else:
                yield entry, content
        by_name = {file.name: file for file in files}
        for entry in sidecars:
            yield copied(entry, by_name[entry.name]) if denoised else (entry, None)

    def write_own(self, name: str, content: bytes) -> None:
        """A file about the whole run, which another source's run must not replace."""
        self._journal.write(name, content, source=[_digest(content), _digest(bytes(self._source))])

    def finish(self) -> Report:
        """The folder's report also keeps the entries of other sources' results that are in it."""
        whole, outputs = self.report.model_copy(), {entry.output for entry in self.report.entries}
        with suppress(OSError, ValidationError):
            earlier = Report.model_validate_json((self._folder / self._report_name).read_bytes())
            whole.entries = whole.entries + [
                entry
                for entry in earlier.entries
                if earlier.model == whole.model
                and entry.output
                and entry.output not in outputs
                and (self._folder / entry.output).exists()
            ]
        self._journal.write(self._report_name, whole.model_dump_json(indent=1).encode())
        return self.report

    def _written(
        self,
        sources: dict[Member, list[str]],
        make: Callable[[list[Member]], Results],
        fingerprint: str,
    ) -> list[Entry]:
        """A series that is partly in the way is refused whole, so that no folder mixes two."""
        try:
            for file, source in sources.items():
                self._check(file, source)
        except Conflict as error:
            return [Entry.rejecting(file.name, error) for file in sources]
        entries, by_name = [], {file.name: source for file, source in sources.items()}
        for entry, content in make(list(sources)):
            try:
                if entry.output and content is not None:
                    self._write(entry.output, content, fingerprint, by_name[entry.name])
                entries.append(entry)
            except CstdError as error:
                entries.append(Entry.rejecting(entry.name, error))
        return entries

    def _check(self, file: Member, source: list[str]) -> None:
        output = file.name if self.job.options.output == "image" else f"{file.name}.noise.npy"
        if not self._journal.has(output):
            return  # It may get no result. If it does, writing finds what is in the way.
        self._journal.check(output, source)
        if (uid := self._journal.source_uid(output)) and uid != identify(file, UNBOUNDED).instance:
            raise self._journal.of_another(output)

    def _write(self, name: str, content: bytes, fingerprint: str, source: list[str]) -> None:
        try:
            self._journal.write(name, content, fingerprint, source)
        except OSError as error:
            if error.errno not in BAD_NAME:
                raise
            raise in_the_way(f"No file can have this name there: {error.strerror}.") from None

    def _fingerprint(self, files: list[tuple[str, str]]) -> str:
        options = self.job.options
        fields = options.model_dump(include={*ALWAYS_IN_FINGERPRINT})
        fields |= options.model_dump(exclude_defaults=True)
        recipe = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        text = f"({self.report.model!r}, Options({recipe}), {[*files, *self._helping]!r})"
        return _digest(text.encode())


def denoise_export(batch: Batch, members: list[Member], advance: Advance) -> Report:
    for series in group(members, UNBOUNDED):
        batch.add(series)
        advance(len(series.members))
    return batch.finish()


def copied(entry: Entry, file: Member) -> tuple[Entry, bytes]:
    return entry.model_copy(update={"output": file.name}), file.read()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
