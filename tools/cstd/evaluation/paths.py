"""The files that an argument of `cstd evaluate` names: a path, or a glob pattern."""

from glob import glob
from pathlib import Path

from cstd.training.prepare import CleanStack
from cstd.training.sources import clean_stacks
from cstd_denoising.formats.codes import FileCode


def matches(pattern: str) -> list[Path]:
    found = [pattern] if Path(pattern).exists() else sorted(glob(pattern))  # noqa: PTH207
    if not found:
        raise FileCode.EMPTY.error(f"No file or folder matches {pattern}.")
    return [Path(match) for match in found]


def stacks_in(*patterns: str) -> list[CleanStack]:
    paths = [path for pattern in patterns for path in matches(pattern)]
    if stacks := list(clean_stacks(paths, every_plane=False)):
        return stacks
    raise FileCode.EMPTY.error(f"There is no MR image in {', '.join(patterns)}.")
