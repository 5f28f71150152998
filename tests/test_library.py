import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cstd_retrieval.library import Library
from cstd_shared.errors import Conflict, NotFound
from cstd_shared.schemas import DIMENSIONS, Addition, NewReference, Picture, Renewal, Search


def vector(n):
    return np.random.default_rng(n).standard_normal(DIMENSIONS).astype("<f4")


def add(library, *numbers, embedder="one"):
    references = [
        NewReference(
            subject=f"subject-{n % 3}",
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
    library, ids = Library(folder), {}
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
            library = Library(folder)
    expected = sorted(ids, key=lambda n: np.linalg.norm(vector(n) - vector(99)))
    assert nearest(library, 99, count=20) == expected
    assert nearest(library, 99, count=20, not_subject="subject-1") == [
        n for n in expected if n % 3 != 1
    ]
    assert library.listing(0, 0).total == len(ids)


def test_searches_stay_right_while_the_library_changes(tmp_path):
    library = Library(tmp_path)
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
    first, second = Library(tmp_path), Library(tmp_path)
    [id_] = add(first, 1).ids
    assert nearest(second, 1) == [1]
    second.remove(id_)
    assert nearest(first, 1) == []
    with pytest.raises(NotFound):
        first.picture(id_)


def test_another_embedder_is_refused_until_the_library_is_renewed(tmp_path):
    library = Library(tmp_path)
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
    assert nearest(library, 5, "two") == nearest(Library(tmp_path), 5, "two") == [4]


def test_neither_a_subjects_name_nor_removed_pixels_are_on_disk(tmp_path):
    library, pixels = Library(tmp_path), np.full(64, 7, "<f2").tobytes()
    [id_] = add(library, 7).ids
    stored = (tmp_path / "library.sqlite").read_bytes()
    assert pixels in stored
    assert b"subject-1" not in stored
    library.remove(id_)
    assert not any(pixels in file.read_bytes() for file in tmp_path.iterdir())


def test_subjects_hash_differently_in_each_library(tmp_path):
    libraries = [Library(tmp_path / name) for name in "ab"]
    assert len({each.describe(add(each, 1).ids[0]).subject for each in libraries}) == 2


def test_a_lost_key_or_a_newer_format_stops_the_start(tmp_path):
    add(Library(tmp_path), 1)
    (tmp_path / "subject.key").unlink()
    with pytest.raises(Conflict, match=r"subject\.key"):
        Library(tmp_path)
    sqlite3.connect(tmp_path / "library.sqlite").execute("PRAGMA user_version = 2")
    with pytest.raises(Conflict, match="format 2"):
        Library(tmp_path)


@pytest.mark.parametrize("bad", [vector(0)[:5], vector(0) * np.float32("nan")])
def test_unsound_vectors_are_refused(bad):
    with pytest.raises(ValidationError, match="finite"):
        Search(embedder="one", vectors=[bad.tobytes()])
