"""Sorts a request's files into the series to denoise, and the guide and the prior that help."""

from typing import Literal, NamedTuple

from cstd_denoising.formats.containers import Member
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.reading import read_series
from cstd_denoising.formats.scan import Scan
from cstd_denoising.formats.series import group
from cstd_denoising.options import Options
from cstd_denoising.references.codes import ExamCode

Role = Literal["guide", "prior"]
UNUSABLE = {"guide": ExamCode.GUIDE_UNUSABLE, "prior": ExamCode.PRIOR_UNUSABLE}


class Study(NamedTuple):
    series: list[list[Member]]
    """Those to denoise."""
    roles: dict[Member, Role]
    """The files that only help."""
    others: dict[Role, list[Scan]]


def sort_study(members: list[Member], options: Options, limits: Limits) -> Study:
    asked: dict[Role, str | None] = {"guide": options.guide_series, "prior": options.prior_series}
    names = {role: name for role, name in asked.items() if name}
    if len(members) == 1 and not names:
        return Study([members], {}, {})
    found = group(members, limits)
    study = Study([one.members for one in found if one.name not in names.values()], {}, {})
    for role, name in names.items():
        files = [member for one in found if one.name == name for member in one.members]
        scans, rejected = read_series(files, limits, force=True)
        if not scans:
            cause = next(
                map(str, rejected.values()), "No series or file in the body has that name."
            )
            raise UNUSABLE[role].error(f"The {role} cannot be used. {cause}")
        if not study.series:
            raise UNUSABLE[role].error(f"The body holds no series but the {role}.")
        study.roles.update(dict.fromkeys(files, role))
        study.others[role] = list(scans.values())
    return study
