"""What the pipeline makes of a series, and how that is told in a report and in the files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.packing import Part
from cstd_denoising.formats.scan import Derivation, Frame, Scan
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.inference.checks import Check
from cstd_denoising.inference.estimates import Estimate
from cstd_denoising.options import Options
from cstd_denoising.references.sources import DrewOn
from cstd_denoising.reports import Entry, PriorStatus, RetrievalStatus, SeriesKind
from cstd_shared.errors import CstdError


class Outcome(NamedTuple):
    """What became of one file."""

    member: Member
    entry: Entry
    result: Part | None = None
    error: CstdError | None = None

    @classmethod
    def rejected(cls, member: Member, error: CstdError) -> "Outcome":
        return cls(member, Entry.rejecting(member.name, error), error=error)


class Provenance(NamedTuple):
    """What went into one denoised slice."""

    sigma: float
    """In stored values."""
    check: Check
    references: list[str]
    """The ids that were retrieved."""
    matched: bool
    """Whether one of them was alike enough to be used."""
    drew_on: DrewOn


class DenoisedSlice(NamedTuple):
    frame: Frame
    source: Pixels
    result: Pixels
    """At the strength that was asked for. It is `source` itself if nothing was to be done."""
    provenance: Provenance
    attention: Pixels | None
    """S, at a quarter of the slice's size: how well a reference or the prior matches there."""
    prior: Pixels | None
    """The prior exam as it was laid over this slice, with bright tissue at 1."""


@dataclass(frozen=True)
class DenoisedSeries:
    scans: dict[Member, Scan]
    rejected: list[Outcome]
    frames: list[Frame]
    """Those that `slices` yields, in its order."""
    noise: dict[Frame, Estimate]
    """For every frame of the series."""
    slices: Iterator[DenoisedSlice]
    """The network runs as they are asked for."""
    retrieval: RetrievalStatus = "off"
    prior: PriorStatus | None = None
    kind: SeriesKind | None = None
    """How its volumes helped each other, if it has several."""

    def entry(self, member: Member, slices: Sequence[Provenance]) -> Entry:
        check = Check.total(one.check for one in slices)
        return Entry(
            name=member.name,
            status="denoised",
            output=member.name,
            source_uid=self.scans[member].instance,
            sigma=float(f"{np.median([one.sigma for one in slices if one.sigma] or 0):.5g}"),
            references=list(dict.fromkeys(id_ for one in slices for id_ in one.references)),
            retrieval=self.retrieval,
            drew_on=list(dict.fromkeys(source for one in slices for source in one.drew_on)),
            prior=self.prior,
            series=self.kind,
            shift=round(check.shift, 2),
            residual=round(check.residual, 2),
            held_back=round(100 * check.held_back_share, 1),
        )


def derivation(
    model: str, scan: Scan, entry: Entry, slices: Sequence[Provenance], options: Options
) -> Derivation:
    """The recipe names what was done, which is less than was asked where something was missing."""
    done: dict[str, object] = {"reference": "none"} if entry.retrieval == "unavailable" else {}
    done |= {} if entry.prior == "used" else {"prior": None}
    recipe = options.model_copy(update=done).model_dump_json(
        exclude={"force", "require_retrieval"}, exclude_defaults=True
    )
    names = {"prior": "a prior exam", "volumes": "other volumes"}
    used = [names.get(source, source) for source in entry.drew_on]
    used += ["library references"] if any(one.matched for one in slices) else []
    description = (
        f"model {model}, sigma {entry.sigma:.4g}, strength {options.strength:g}, "
        f"{'floor kept, ' * (options.floor == 'keep')}"
        f"drew on {' and '.join(used) or 'no other image'}"
    )
    # The other volumes of a series are all of it, which would make each header as long as that.
    drew_on = (others for one in slices for s, others in one.drew_on.items() if s != "volumes")
    scans = dict.fromkeys(f.scan for frames in drew_on for f in frames if f.scan is not scan)
    return Derivation(f"{model} {recipe}", description, tuple(scans), model, options.strength)
