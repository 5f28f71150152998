import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import SimpleITK  # noqa: F401  Loaded after FAISS, it would take over their shared SWIG types.
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cstd_denoising.references.retrieval import Retrieval
from cstd_retrieval.backup import copy_library
from cstd_retrieval.library import Library
from cstd_shared.errors import Conflict, CstdError, NotFound, Unavailable
from cstd_shared.schemas import (
    DIMENSIONS,
    Addition,
    NewReference,
    Picture,
    ReferenceQuery,
    Renewal,
    Search,
    SubjectQuery,
)
from servers import KEY, service, wait_for


def opened(folder, exact_up_to=10_000):
    return Library(folder, exact_up_to)


def vector(n):
    return np.random.default_rng(n).standard_normal(DIMENSIONS).astype("<f4")


def add(library, *numbers, embedder="one", subject=None):
    references = [
        NewReference(
            subject=subject.format(n) if subject else f"subject-{n % 3}",
            picture=Picture.of(np.full((16, 16), n, np.float32)),
            vector=vector(n).tobytes(),
        )
        for n in numbers
    ]
    return library.add(Addition(embedder=embedder, references=references))


def nearest(library, n, embedder="one", **how):
    query = Search(embedder=embedder, vectors=[vector(n).tobytes()], with_pictures=True, **how)
    found = library.search(query)
    return [int(found.pictures[hit.id].pixels()[0, 0]) for hit in found.hits[0]]


@given(
    st.lists(st.tuples(st.sampled_from(["add", "remove", "subject", "reopen"]), st.integers(0, 8)))
)
def test_searches_equal_brute_force_after_any_history(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("history")
    library, ids = opened(folder), {}
    for step, n in steps:
        if step == "add":
            added = add(library, n)
            assert added.new == (n not in ids)
            [ids[n]] = added.ids
        elif step == "remove" and n in ids:
            library.remove(ids.pop(n))
        elif step == "subject":
            library.remove_subject(f"subject-{n % 3}")
            ids = {m: id_ for m, id_ in ids.items() if m % 3 != n % 3}
        elif step == "reopen":
            library = opened(folder)
    expected = sorted(ids, key=lambda n: np.linalg.norm(vector(n) - vector(99)))
    assert nearest(library, 99, count=20) == expected
    assert nearest(library, 99, count=20, not_subject="subject-1") == [
        n for n in expected if n % 3 != 1
    ]
    assert (
        nearest(library, 99, count=2, subject="subject-1")
        == [n for n in expected if n % 3 == 1][:2]
    )
    assert library.listing(ReferenceQuery(limit=0)).total == len(ids)
    counts = sorted(one.references for one in library.subjects(SubjectQuery()).subjects)
    assert counts == sorted(Counter(n % 3 for n in ids).values())
    found = library.search(Search(embedder="one", vectors=[vector(0).tobytes()], subject="nobody"))
    assert (found.hits, found.library_is_empty, library.is_empty()) == ([[]], not ids, not ids)


@given(st.lists(st.sets(st.integers(0, 14), max_size=3), max_size=6), st.booleans())
def test_turning_pages_misses_nothing_that_stays(tmp_path_factory, changes, by_subject):
    library = opened(tmp_path_factory.mktemp("pages"))
    ids = dict(enumerate(add(library, *range(10), subject="s{}").ids))
    stay = {n: library.describe(id_).subject for n, id_ in ids.items()}
    seen, after, changes = [], 0, iter(changes)
    while after is not None:
        if by_subject:
            page = library.subjects(SubjectQuery(after=after, limit=3))
        else:
            page = library.listing(ReferenceQuery(after=after, limit=3))
        listed = [one.subject for one in (page.subjects if by_subject else page.references)]
        everyone = [one.subject for one in library.listing(ReferenceQuery()).references]
        assert (page.total, listed) == (len(ids), everyone[page.offset :][:3])
        seen, after = seen + listed, page.next
        for n in next(changes, []):
            stay.pop(n, None)
            if n in ids:
                library.remove(ids.pop(n))
            else:
                [ids[n]] = add(library, n, subject="s{}").ids
    assert [subject for subject in seen if subject in stay.values()] == list(stay.values())


def test_a_subject_is_found_and_removed_by_name_or_label(tmp_path):
    library = opened(tmp_path)
    add(library, *range(7))
    first, second, third = library.subjects(SubjectQuery()).subjects
    for text in ("subject-1", second.label[:8].upper(), second.subject):
        assert library.subjects(SubjectQuery(subject=text)).subjects == [second]
    assert library.subjects(SubjectQuery(subject="subject")).total == 0
    assert library.listing(ReferenceQuery(subject=first.label)).total == 3
    assert library.remove_subject(first.label[:8]).removed == 0  # It could be a PatientID.
    assert library.remove_subject(first.label).removed == 3
    add(library, 50, subject=third.label)
    assert library.remove_subject(third.label).removed == 1  # A name comes before a label.
    assert library.subjects(SubjectQuery()).subjects == [second, third]


def test_searches_stay_right_while_the_library_changes(tmp_path):
    library = opened(tmp_path)
    add(library, 0)

    def churn():
        for n in range(1, 400, 20):
            for id_ in add(library, *range(n, n + 20)).ids[::4]:
                library.remove(id_)

    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(churn)
        assert set(pool.map(lambda _: nearest(library, 0)[0], range(200))) == {0}
        writing.result()


def test_a_second_process_on_the_same_folder_is_seen(tmp_path):
    first, second = opened(tmp_path), opened(tmp_path)
    [id_] = add(first, 1).ids
    assert nearest(second, 1) == [1]
    second.remove(id_)
    assert nearest(first, 1) == []
    with pytest.raises(NotFound):
        first.picture(id_)


def test_another_embedder_is_refused_until_the_library_is_renewed(tmp_path):
    library = opened(tmp_path)
    add(library, *range(100))
    for use in (lambda: add(library, 200, embedder="two"), lambda: nearest(library, 1, "two")):
        with pytest.raises(Conflict, match="reembed"):
            use()
    renewal = Renewal(embedder="two")
    while pictures := library.renew(renewal).pictures:
        assert nearest(library, 5) == [5]
        renewal.vectors = {
            i: vector(int(p.pixels()[0, 0]) + 1).tobytes() for i, p in pictures.items()
        }
    assert nearest(library, 5, "two") == nearest(opened(tmp_path), 5, "two") == [4]


def test_neither_a_subjects_name_nor_removed_pixels_are_on_disk(tmp_path):
    library, pixels = opened(tmp_path), np.full(64, 7, "<f2").tobytes()
    [id_] = add(library, 7).ids
    stored = (tmp_path / "library.sqlite").read_bytes()
    assert pixels in stored
    assert b"subject-1" not in stored
    library.remove(id_)
    assert not any(pixels in file.read_bytes() for file in tmp_path.iterdir())


def test_subjects_hash_differently_in_each_library(tmp_path):
    libraries = [opened(tmp_path / name) for name in "ab"]
    assert len({each.describe(add(each, 1).ids[0]).subject for each in libraries}) == 2


def test_a_lost_key_or_another_format_stops_the_start(tmp_path):
    add(opened(tmp_path), 1)
    (tmp_path / "subject.key").unlink()
    with pytest.raises(Conflict, match=r"subject\.key"):
        opened(tmp_path)
    for other in (1, 3):
        sqlite3.connect(tmp_path / "library.sqlite").execute(f"PRAGMA user_version = {other}")
        with pytest.raises(Conflict, match=f"has format {other}"):
            opened(tmp_path)


def test_a_key_whose_database_is_away_is_never_replaced(tmp_path):
    home, other, away = (tmp_path / name for name in ("home", "other", "away.sqlite"))
    add(opened(home), 1)
    add(opened(other), 2)
    (home / "library.sqlite").rename(away)
    with pytest.raises(Conflict, match=r"subject\.key"):
        copy_library(other, home)
    assert opened(home).is_empty()
    away.replace(home / "library.sqlite")
    assert opened(home).remove_subject("subject-1").removed == 1


@pytest.mark.parametrize("bad", [vector(0)[:5], vector(0) * np.float32("nan")])
def test_unsound_vectors_are_refused(bad):
    with pytest.raises(ValidationError, match="finite"):
        Search(embedder="one", vectors=[bad.tobytes()])


def generations(folder):
    query = (
        "SELECT generation, count(number) FROM codecs LEFT JOIN codes USING (generation) GROUP BY 1"
    )
    return dict(sqlite3.connect(folder / "library.sqlite", 60).execute(query))


def grow(library, numbers):
    for first in range(0, len(numbers), 250):
        add(library, *numbers[first : first + 250])


def test_a_growing_library_compresses_itself_while_searches_stay_right(tmp_path, monkeypatch):
    monkeypatch.setattr("cstd_retrieval.upkeep.RETRAIN_AT_GROWTH", 2)  # Training is slow.
    library, other = opened(tmp_path, 500), opened(tmp_path)
    add(library, 0)
    for numbers, expected in ((range(1, 502), {1: 502}), (range(502, 1020), {2: 1020})):
        with ThreadPoolExecutor(1) as pool:
            growing = pool.submit(grow, library, numbers)
            wait_for(
                lambda want=expected: nearest(library, 0) != [0] or generations(tmp_path) == want
            )
            growing.result()
        assert generations(tmp_path) == expected
    for each in (library, other, opened(tmp_path, 500)):
        assert [nearest(each, n) for n in (0, 400, 1019)] == [[0], [400], [1019]]
        assert all(n % 3 != 1 for n in nearest(each, 400, count=20, not_subject="subject-1"))
    with monkeypatch.context() as larger:  # As in a library and a subject 100 times the size.
        larger.setattr("cstd_retrieval.index.SCANNED", 50)
        larger.setattr("cstd_retrieval.library.COMPARED_AT_ONCE", 100)
        theirs = sorted(range(1, 1020, 3), key=lambda n: np.linalg.norm(vector(n) - vector(0)))
        assert nearest(library, 0, count=20, subject="subject-1") == theirs[:20]
    for subject in ("subject-0", "subject-1"):
        other.remove_subject(subject)
    assert [n % 3 for n in nearest(library, 0, count=100)] == [2] * 100
    assert generations(tmp_path) == {2: 340}


FORMAT_2 = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE slices (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, subject TEXT NOT NULL,
    rows INTEGER NOT NULL, columns INTEGER NOT NULL,
    added TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')), pixels BLOB NOT NULL);
CREATE INDEX slices_by_subject ON slices (subject);
CREATE TABLE vectors (
    number INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE, embedder TEXT NOT NULL,
    vector BLOB NOT NULL, PRIMARY KEY (number, embedder));
CREATE TABLE codecs (
    generation INTEGER PRIMARY KEY AUTOINCREMENT, trained_at INTEGER NOT NULL,
    content BLOB NOT NULL);
CREATE TABLE codes (
    generation INTEGER NOT NULL REFERENCES codecs ON DELETE CASCADE,
    number INTEGER NOT NULL REFERENCES slices ON DELETE CASCADE,
    code BLOB NOT NULL, PRIMARY KEY (generation, number)) WITHOUT ROWID;
CREATE INDEX codes_by_number ON codes (number);
PRAGMA user_version = 2;
INSERT INTO facts VALUES ('key', 'a22a773af14d8e272c3d79d3d80e90fc'), ('embedder', 'one');
"""


def test_a_library_as_the_first_release_stored_it_opens_whole(tmp_path):
    """The hashes are of no name and of `subject-1`, under this key."""
    (tmp_path / "subject.key").write_text("5" * 64)
    row = ["f48f62709c60c92b", "19ea4f1a544517918a21d9f756d1e2c6", 16, 16, "2026-12-01T08:00:00Z"]
    with sqlite3.connect(tmp_path / "library.sqlite") as db:
        db.executescript(FORMAT_2)
        pixels = np.full(256, 4, "<f2").tobytes()
        db.execute("INSERT INTO slices VALUES (1, ?, ?, ?, ?, ?, ?)", [*row, pixels])
        db.execute("INSERT INTO vectors VALUES (1, 'one', ?)", [vector(4).tobytes()])
    library = opened(tmp_path)
    assert [
        list(r.model_dump(mode="json").values())
        for r in library.listing(ReferenceQuery()).references
    ] == [row]
    assert add(library, 4, 5).new == 1
    assert nearest(library, 5, count=2, subject="subject-1") == [4]
    assert nearest(library, 4, count=2, not_subject="subject-1") == [5]


def test_every_acknowledged_reference_outlives_a_kill(tmp_path):
    acknowledged = []

    def ingest(url):
        with suppress(Unavailable):
            while True:
                first = len(acknowledged)
                acknowledged.extend(add(Retrieval(url, KEY), *range(first, first + 50)).ids)

    for count in (200, 600, 900):  # Before, during and after compression.
        with (
            ThreadPoolExecutor(1) as pool,
            service("cstd_retrieval", data_dir=tmp_path, exact_up_to=500) as server,
        ):
            pool.submit(ingest, server.url)
            wait_for(lambda count=count: len(acknowledged) >= count)
    library = opened(tmp_path, 500)
    for n in range(0, len(acknowledged), 50):
        query = Search(embedder="one", vectors=[vector(m).tobytes() for m in range(n, n + 50)])
        assert [hit.id for [hit] in library.search(query).hits] == acknowledged[n : n + 50]


def test_a_backup_of_a_library_in_use_restores_and_replaces_nothing(tmp_path):
    live, backup, restored = (tmp_path / name for name in ("live", "backup", "restored"))
    library = opened(live)
    add(library, *range(6))
    assert copy_library(live, backup) == 6
    library.remove_subject("subject-0")
    with pytest.raises(Conflict, match="holds a library"):
        copy_library(backup, live)
    assert copy_library(backup, restored) == 6
    assert nearest(opened(restored), 3) == [3]
    assert opened(restored).remove_subject("subject-0").removed == 2
    assert (restored / "subject.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("file", ["library.sqlite", "subject.key"])
def test_a_damaged_backup_leaves_nothing_behind(tmp_path, file):
    add(opened(tmp_path / "live"), *range(20))
    copy_library(tmp_path / "live", tmp_path / "backup")
    content = (tmp_path / "backup" / file).read_bytes()
    (tmp_path / "backup" / file).write_bytes(content[: len(content) // 2])
    with pytest.raises(CstdError):
        copy_library(tmp_path / "backup", tmp_path / "restored")
    assert not list((tmp_path / "restored").iterdir())
