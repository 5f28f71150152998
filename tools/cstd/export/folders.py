"""The files of an export: a file, an archive, or nested folders with both."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import NoReturn

from cstd_denoising.formats.containers import Member, recognise, unpack
from cstd_denoising.formats.limits import Limits
from cstd_denoising.formats.names import COMPANIONS, split, with_companions
from cstd_denoising.formats.subjects import PART_OF_A_SUBJECT, has_subject
from cstd_shared.errors import InvalidInput, TooLarge

# A user's own export may be any size; the service's limits apply to each series.
UNBOUNDED = Limits(max_bytes=1 << 42, max_frames=1 << 24)
OPEN_ARCHIVES = 16


def files_in(path: Path, stack: ExitStack, skipped: Path | None = None) -> list[Member]:
    """Named relative to `path`. A plain file has its own name, and its companions follow it.

    Archives can be read until `stack` closes. The folder `skipped` is not entered.
    """
    archives = stack.enter_context(closing(_Archives()))
    if not path.is_dir():
        return archives.files_in(path) or _with_companions(path)
    members = []
    for member in plain_files_in(path, skipped):
        try:
            inside = archives.files_in(path / member.name)
            members += [Member(f"{member.name}/{m.name}", m.read) for m in inside] or [member]
        except (InvalidInput, TooLarge) as error:
            members.append(Member(member.name, partial(_fail, error.code, error.detail)))
        except OSError:
            members.append(member)  # Reading it will say what is wrong.
    return members


def plain_files_in(
    root: Path, skipped: Path | None = None, wanted: Callable[[str], bool] = bool
) -> Iterator[Member]:
    """Archives stay closed. A folder that cannot be listed comes as a file that cannot be read.

    `wanted` chooses among files and folders, by their paths from `root`.
    """

    def name_of(path: Path) -> str:
        return path.relative_to(root).as_posix()

    seen = {skipped.resolve()} if skipped else set()
    faults: list[OSError] = []
    for folder, folders, files in os.walk(root, onerror=faults.append, followlinks=True):
        seen.add(Path(folder).resolve())
        below = (Path(folder, name) for name in sorted(folders))
        folders[:] = [p.name for p in below if wanted(name_of(p)) and p.resolve() not in seen]
        for path in (Path(folder, name) for name in sorted(files)):
            if wanted(name_of(path)) and not _is_special(path):
                yield Member(name_of(path), partial(_read, path))
    for fault in faults:
        yield Member(name_of(Path(fault.filename)), partial(_no_access, fault.strerror))


def with_folders(path: Path, stack: ExitStack) -> list[Member]:
    """Named so that each file's subject shows, and where that subject's folder lies.

    A file with no subject near it is not named further up, where a home folder would be one.
    """
    # Links are not resolved, since it is their names that the user has chosen.
    folder = Path(os.path.normpath(Path.cwd() / (path.parent if is_plain_file(path) else path)))
    top = next(f for f in (folder, *folder.parents) if not PART_OF_A_SUBJECT.fullmatch(f.name))
    root = Path.cwd() if top.parent.is_relative_to(Path.cwd()) else folder.anchor
    near, whole = (folder.relative_to(start).as_posix() for start in (top.parent, root))
    return [
        Member(f"{whole if has_subject(f'{near}/{name}') else near}/{name}", read)
        for name, read, _ in files_in(path, stack)
    ]


def is_plain_file(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return recognise(file) is None


def _with_companions(path: Path) -> list[Member]:
    own, stem = Member(path.name, partial(_read, path)), split(path.name)[0]
    suffixes = (".img", *COMPANIONS[".img"])
    names = product([stem], [*suffixes, *map(str.upper, suffixes)], ["", ".gz"])
    beside = (path.parent / "".join(name) for name in names)
    members = [
        own,
        *(Member(p.name, partial(_read, p)) for p in beside if p != path and p.is_file()),
    ]
    for image, companions in with_companions(members).items():
        if own in (image, companions.get(".hdr")):
            return [image, *companions.values()]
    return [own]


def _is_special(path: Path) -> bool:
    """Such as a pipe, which a reader would wait on for ever. A broken link is to be reported."""
    try:
        return path.exists() and not path.is_file()
    except OSError:
        return False


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        _no_access(error.strerror)
    except MemoryError:
        _no_access("It is larger than the memory")


def _fail(code: str, detail: str) -> NoReturn:
    raise InvalidInput(code, detail)


def _no_access(cause: str | None) -> NoReturn:
    _fail("no_access", f"The file or folder cannot be read: {cause}.")


class _Archives:
    """Keeps only the last few open: an export can hold more than a process may open."""

    def __init__(self) -> None:
        self._open: dict[Path, tuple[dict[str, Member], ExitStack]] = {}

    def files_in(self, path: Path) -> list[Member]:
        """Nothing if it is no archive."""
        return [Member(name, partial(self._read, path, name)) for name in self._members(path)]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def _read(self, path: Path, name: str) -> bytes:
        try:
            return self._members(path)[name].read()
        except OSError as error:
            _no_access(error.strerror)
        except KeyError:
            _no_access("Its archive has changed")

    def _members(self, path: Path) -> dict[str, Member]:
        if path not in self._open:
            with ExitStack() as opened:
                if not (found := unpack(opened.enter_context(path.open("rb")), UNBOUNDED)):
                    return {}
                self._open[path] = {member.name: member for member in found[1]}, opened.pop_all()
            if len(self._open) > OPEN_ARCHIVES:
                self._open.pop(next(iter(self._open)))[1].close()
        return self._open[path][0]
