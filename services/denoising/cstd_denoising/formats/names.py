"""What files' names say: which belong together, and what BIDS calls them."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from cstd_denoising.formats.containers import Member

SIDECARS = (".json", ".bval", ".bvec")
# By an image's suffix. SPM keeps the orientation of an Analyze pair in a .mat file.
COMPANIONS = {".nii": SIDECARS, ".img": (".hdr", ".mat", *SIDECARS)}
BIDS_NAME = re.compile(r"(sub-[^\W_][^_]*(?:_[^\W_]+-[^_]+)*)_([^\W_]+)")


class BidsName(NamedTuple):
    entities: dict[str, str]
    """Such as {"sub": "01", "part": "phase"}."""
    suffix: str
    """The kind of image, such as T1w."""
    datatype: str
    """Its folder, such as anat."""


def split(name: str) -> tuple[str, str]:
    """A path without its suffix, and that in lower case. A last .gz belongs to neither."""
    plain = name[:-3] if name.lower().endswith(".gz") else name
    suffix = PurePosixPath(plain).suffix
    return plain.removesuffix(suffix), suffix.lower()


def bids_name(name: str) -> BidsName | None:
    path = PurePosixPath(split(name)[0])
    if not (match := BIDS_NAME.fullmatch(path.name)):
        return None
    entities = dict(pair.split("-", 1) for pair in match[1].split("_"))
    return BidsName(entities, match[2], path.parent.name)


def with_companions(members: Iterable[Member]) -> dict[Member, dict[str, Member]]:
    """Each file that stands by itself, with its sidecars or its .hdr by their suffixes.

    A sidecar goes with both a.nii and a.nii.gz. A .hdr gets a result, and so goes with one.
    """
    names = {member: split(member.name) for member in members}
    free = {name: member for member, name in reversed(names.items())}
    found = {}
    for member, (stem, suffix) in names.items():
        found[member] = {s: free[stem, s] for s in COMPANIONS.get(suffix, ()) if (stem, s) in free}
        if ".hdr" in found[member]:
            del free[stem, ".hdr"]
    taken = {companion for companions in found.values() for companion in companions.values()}
    return {member: companions for member, companions in found.items() if member not in taken}
