"""The page's key and its library, in browsers."""

import pytest
from browsers import in_both
from selenium.webdriver import Keys

from scans import brain, dicom, npy, write, zipped
from servers import KEY

# As with a large volume, of which the service has stored a part when the user stops it.
WITHHOLD_THE_SECOND_ANSWER = """const plain = window.fetch;
    let uploads = 0;
    window.fetch = async (address, how) => {
        const answer = await plain(address, how);
        if (how.method !== "POST" || ++uploads !== 2) return answer;
        window.held = true;
        return new Promise((_, fail) => (how.signal.onabort = () => fail(how.signal.reason)));
    };"""


def clean(n, patient):
    return dicom(brain() + n / 1000, patient)


def counts(http, **query):
    listed = http.get("/v1/references/subjects", params=query).json()["subjects"]
    return [subject["references"] for subject in listed]


@pytest.fixture
def library(page):
    page.one("#to-library").click()
    page.one("#library-empty")
    return page


@in_both
def test_the_key_is_asked_for_until_it_is_right_and_then_kept(browser, denoiser):
    browser.get(f"{denoiser.url}/#library")
    browser.reads("#key-advice", "It is the CSTD_API_KEY")
    browser.one("#key").send_keys("wrong", Keys.ENTER)
    browser.reads("#key-advice", "refused")
    browser.press(Keys.ESCAPE)
    browser.reads("#errors", "needs its API key")
    browser.one("#errors button").click()
    browser.one("#key").send_keys(KEY, Keys.ENTER)
    browser.reads("#library-empty", "The library is empty")
    browser.refresh()
    browser.reads("#library-empty", "The library is empty")


@in_both
def test_files_go_under_the_right_subjects_which_are_found_and_removed(library, http, tmp_path):
    write(tmp_path, {"a.dcm": clean(0, "A"), "b.dcm": clean(1, "Ben")})
    for n, name in enumerate(["carol", "dave"]):
        write(tmp_path, {f"{name}.zip": zipped({"anat/t2.npy": npy(brain(70 + n))})})
    library.one("#subject").send_keys("typed")
    library.choose(tmp_path / "a.dcm")
    library.reads("#news", "a.dcm, as typed: 1 slice added")
    library.choose(tmp_path / "b.dcm", *tmp_path.glob("*.zip"))
    library.reads("#library-count", "4 references of 4 subjects")
    assert [counts(http, subject=name) for name in ("typed", "Ben", "carol", "dave")] == [[1]] * 4

    library.until(lambda: library.one("#references img").get_property("naturalWidth") == 80)
    label = library.text("#references span").split()[1]
    library.one("#filter").send_keys(label)
    library.reads("#library-count", "Found: 1 reference of 1 subject")
    library.one("#subjects .remove").click()
    library.press(Keys.ENTER)  # The button in focus is the one that keeps it.
    library.one("#subjects .remove").click()
    library.one("#confirm").click()
    library.reads("#news", "1 reference removed")
    assert (counts(http, subject="typed"), counts(http)) == ([], [1, 1, 1])

    library.one("#filter").send_keys(*[Keys.BACKSPACE] * len(label), "Ben")
    library.until(lambda: len(library.all("#references li")) == 1)
    library.choose(tmp_path / "b.dcm")
    library.reads("#news", "1 already there")
    library.one("#references button").click()
    http.delete("/v1/references?subject=Ben")
    library.one("#confirm").click()
    library.reads("#errors", "no reference with that id")
    assert not library.text("#news")


def test_a_stopped_add_and_the_one_behind_it_are_both_accounted_for(library, http, tmp_path):
    write(tmp_path, {"many.zip": zipped([clean(n, "A") for n in range(40)])})
    write(tmp_path, {"one.dcm": clean(50, "B")})
    library.execute_script(WITHHOLD_THE_SECOND_ANSWER)
    library.choose(tmp_path / "many.zip")
    library.until(lambda: library.execute_script("return window.held"))
    library.choose(tmp_path / "one.dcm")
    library.reads("#progress", "one.dcm: waiting")
    library.one("#progress button").click()
    library.reads("#news", "one.dcm: 1 slice added")
    library.reads("#news", "many.zip: Stopped with 16 of 40 files finished. 32 slices added.")
    assert counts(http) == [32, 1]


def test_two_folders_of_one_name_are_refused_however_far_apart(library, http, tmp_path):
    files = {f"site-a/p1/{n}.npy": npy(brain() + n / 1000) for n in range(16)}
    write(tmp_path, {"all.zip": zipped(files | {"site-b/p1/0.npy": npy(brain(70))})})
    library.choose(tmp_path / "all.zip")
    library.reads("#errors", "may be different subjects")
    assert counts(http) == []


def test_dropped_anat_folders_are_never_taken_for_subjects(library, http, tmp_path):
    names = ["anna", "ben"]
    write(tmp_path, {f"{name}/anat/t2.npy": npy(brain(70 + n)) for n, name in enumerate(names)})
    library.drop(*(tmp_path / name / "anat" for name in names))
    library.reads("#errors", "may be different subjects")
    library.drop(tmp_path / "anna/anat")
    library.reads("#news", "0 slices added; 1 left out: no PatientID or folder names the subject")
    library.drop(*(tmp_path / name for name in names))
    library.reads("#library-count", "2 references of 2 subjects")
    assert [counts(http, subject=name) for name in names] == [[1], [1]]


def test_pages_keep_their_place_when_another_program_removes(page, http):
    http.post("/v1/references", content=zipped([clean(n, f"P{n}") for n in range(22)]))
    last = [one["label"] for one in http.get("/v1/references/subjects").json()["subjects"]][20:]
    page.one("#to-library").click()
    page.reads("#subject-pager", "1 to 20 of 22")
    http.delete("/v1/references?subject=P0")
    page.one("#subject-pager button:last-child").click()
    page.reads("#subject-pager", "20 to 21 of 21")
    assert [label.text for label in page.all("#subjects .label")] == last
    http.delete("/v1/references?subject=P21")
    page.one("#subjects .remove").click()
    page.one("#confirm").click()
    page.until(lambda: len(page.all("#subjects tr")) == 19)
