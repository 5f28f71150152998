"""Sends one series to the service, with the guide and the prior that help it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from cstd.client import Client
from cstd.export.folders import UNBOUNDED
from cstd.private import Private
from cstd_denoising.formats.containers import Member, with_distinct_names
from cstd_denoising.formats.series import Series, group
from cstd_denoising.options import Options
from cstd_denoising.references.codes import ExamCode
from cstd_denoising.reports import Entry
from cstd_shared.errors import Conflict, InvalidInput, TooLarge, Unavailable

Role = Literal["guide", "prior"]


class Job(NamedTuple):
    """What is the same for every series of a run."""

    options: Options
    helping: tuple[Member, ...] = ()
    """The files of the guide and the prior, which `options` names."""

    def helped_by(self, role: Role, files: list[Member]) -> "Job":
        """With the one series among `files` as the guide or the prior."""
        named = (file._replace(name=f".{role}/{file.name}") for file in with_distinct_names(files))
        found = group(named, UNBOUNDED)
        dicom = [series for series in found if series.name != series.members[0].name]
        if len(dicom or found) != 1:
            code = ExamCode.GUIDE_UNUSABLE if role == "guide" else ExamCode.PRIOR_UNUSABLE
            raise code.error(f"A {role} is one series, not {len(dicom or found)}.")
        [series] = dicom or found
        options = self.options.model_copy(update={role: series.name})
        return Job(options, (*self.helping, *series.members))

    def role_of(self, series: Series) -> Role | None:
        """An export can hold the very series that helps the others."""
        if series.name == self.options.guide_series:
            return "guide"
        return "prior" if series.name == self.options.prior_series else None

    def results(
        self, client: Client | Private, files: list[Member]
    ) -> Iterator[tuple[Entry, bytes | None]]:
        """A fault of this series refuses its files. One that the next would meet too is raised."""
        own = {file.name for file in files}
        try:
            answer = client.denoise_series([*files, *self.helping], self.options)
            yield from ((entry, content) for entry, content in answer if entry.name in own)
        except (InvalidInput, TooLarge, Conflict, Unavailable) as error:
            if isinstance(error, Unavailable):
                client.model()  # Raises if the service is gone.
            yield from ((Entry.rejecting(file.name, error), None) for file in files)
