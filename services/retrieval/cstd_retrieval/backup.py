"""Copies of a library. A backup is itself a library's folder."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from cstd_retrieval.store import DATABASE, KEY, Store, key_in, opening
from cstd_shared.errors import Conflict, InvalidInput, NotFound


def copy_library(source: Path, target: Path) -> int:
    """Returns the number of references. The source may be in use; the copy is whole or absent."""
    if missing := [name for name in (DATABASE, KEY) if not (source / name).is_file()]:
        raise NotFound("no_library", f"{source} is no library: it has no {missing[0]}.")
    if (target / DATABASE).exists():
        raise Conflict("in_the_way", f"{target} holds a library; move it away, or name another.")
    with opening(target):
        if key_in(target) not in (b"", key_in(source)):
            raise Conflict("in_the_way", f"{target} holds another library's {KEY}; move it away.")
    target.mkdir(0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target) as name:
        part = Path(name)
        with (
            opening(source),
            closing(sqlite3.connect(source / DATABASE, 60)) as original,
            closing(sqlite3.connect(part / DATABASE)) as copy,
        ):
            original.backup(copy)
            if copy.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise InvalidInput("bad_library", f"The library in {source} is damaged.")
        shutil.copy(source / KEY, part / KEY)
        with closing(Store(part)) as store, store.transaction("DEFERRED"):
            count = store.count()
        for file in (KEY, DATABASE):
            (part / file).replace(target / file)
    return count
