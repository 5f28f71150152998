"""The review page, in browsers."""

import json
import zipfile

import nibabel
import numpy as np
import pytest
from browsers import in_both
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from cstd_denoising.options import Options
from exams import one_study
from scans import (
    brain,
    dicom,
    noisy,
    noisy_slices,
    npy,
    parsed,
    png,
    series,
    unzipped,
    write,
    zipped,
)

MARKUP = '<img src=x onerror="document.title=1">'
# As a proxy does when the service behind it stops.
END_AFTER_LINES = """const [plain, count] = [window.fetch, arguments[0]];
    window.fetch = async (...request) => {
        const lines = (await (await plain(...request)).text()).split("\\n");
        return new Response(lines.slice(0, count).join("\\n") + "\\n");
    };"""
SWELL_THE_LAST_SLICE = """const plain = window.fetch;
    window.fetch = async (...request) => {
        const lines = (await (await plain(...request)).text()).trim().split("\\n").map(JSON.parse);
        lines.at(-1).source.rows = 2 ** 28;
        return new Response(lines.map((line) => JSON.stringify(line) + "\\n").join(""));
    };"""


def reviewed(page, *paths, kind="files"):
    page.choose(*paths, kind=kind)
    page.until(lambda: page.one("#download").is_enabled())


def touch(page, *moments):
    """Each moment has the places of the fingers, from the picture's centre."""
    box = page.one("#stage").rect
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for n, fingers in enumerate([*moments, []]):
        points = [{"x": x + right, "y": y + down} for right, down in fingers]
        kind = "touchStart" if n == 0 else "touchMove" if fingers else "touchEnd"
        page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


@in_both
def test_a_folder_is_reviewed_from_the_keyboard_and_downloaded(page, http, client, tmp_path):
    http.post("/v1/references", content=dicom(brain(115), "OTHER")).raise_for_status()
    slices = series(noisy_slices(5), SeriesDescription=MARKUP)
    files = {f"exam/Å/{9 - n}": content for n, content in enumerate(slices)}
    sent = files | {f"exam/{MARKUP}.txt": b"not an image", "exam/notes": b"nor this"}
    write(tmp_path, sent | {"exam.zip": zipped(sent)})
    if page.name == "firefox":  # Its driver cannot choose a folder.
        reviewed(page, tmp_path / "exam.zip")
    else:
        reviewed(page, tmp_path / "exam", kind="folder")

    page.reads("#slice-value", "3 / 5")
    assert page.menu("#series").first_selected_option.text == f"{MARKUP} · exam/Å (5 slices)"
    assert not page.text("#incomplete")
    page.one("#skipped-count").click()
    page.reads("#skipped-list", "This is not DICOM")
    page.reads("#skipped-list", f"exam/{MARKUP}.txt\nexam/notes")
    page.one("#skipped-count").click()
    assert page.title == "cstd review"
    before, after = (float(page.one(which).text) for which in ("#before", "#after"))
    assert before == pytest.approx(80, rel=0.15)
    assert after < before / 3
    page.until(lambda: page.one("#reference").get_property("naturalWidth") == 80)
    assert 0.5 < float(page.text("#residual")) < 1.2
    page.reads("#no-attention", "The reference did not match, and was not used")
    assert page.text("#drew-on") == "Adjacent slices"

    page.one("#stage").send_keys(Keys.DOWN, Keys.DOWN)
    page.reads("#file-name", "exam/Å/5")
    page.press(*[Keys.RIGHT] * 10)
    source = page.pixels("canvas")
    page.press(*[Keys.LEFT] * 20)
    denoised, removed = page.pixels("canvas"), page.pixels("removed")
    assert np.abs(np.diff(denoised)).mean() < 0.6 * np.abs(np.diff(source)).mean()
    page.one("#strength").send_keys(*[Keys.LEFT] * 10)
    assert np.abs(page.pixels("canvas") - (source + denoised) / 2).mean() < 1.5
    assert np.diff(page.pixels("removed")).std() < 0.9 * np.diff(removed).std()
    page.one("#level").send_keys(Keys.END)
    assert page.pixels("canvas").mean() < denoised.mean() / 2
    page.one("#stage").send_keys("0", "+", "+")
    page.reads("#zoom-value", "2.0×")
    page.one("[data-layer=removed]").send_keys(Keys.ENTER)
    page.reads("#right-tag", "Removed")

    page.one("#download").send_keys(Keys.ENTER)
    results = unzipped(page.downloaded("exam-denoised-50.zip"))
    entries = json.loads(results.pop("report.json"))["entries"]
    assert results.keys() == files.keys()
    assert len(entries) == 7
    assert "strength 0.5" in parsed(results["exam/Å/5"]).DerivationDescription


def test_the_wheel_turns_slices_and_a_drag_windows_or_divides(page, tmp_path):
    write(tmp_path, {f"{n}.dcm": content for n, content in enumerate(series(noisy_slices(3)))})
    reviewed(page, *tmp_path.glob("*.dcm"))
    stage, handle = page.one("#stage"), page.one("#handle")
    for pixels, shown in (([120], "3 / 3"), ([-4] * 8, "2 / 3")):  # A notch, and a trackpad.
        for down in pixels:
            ActionChains(page, 0).scroll_from_origin(
                ScrollOrigin.from_element(stage), 0, down
            ).perform()
        page.reads("#slice-value", shown)

    before, divider = page.pixels("canvas"), handle.location["x"]
    aside = ActionChains(page, 0).move_to_element_with_offset(stage, 100, -50)
    aside.click_and_hold().move_by_offset(0, 200).release().perform()
    assert page.pixels("canvas").mean() < 0.8 * before.mean()
    ActionChains(page, 0).double_click().perform()
    assert np.array_equal(page.pixels("canvas"), before)
    ActionChains(page, 0).drag_and_drop_by_offset(handle, -120, 0).perform()
    page.until(lambda: handle.location["x"] == pytest.approx(divider - 120, abs=3))


def test_a_dropped_file_that_is_passed_over_can_be_forced(page, client, tmp_path):
    lossy = dicom(LossyImageCompression="01")
    write(tmp_path, {"1.2.3.dcm": lossy})
    page.drop(tmp_path / "1.2.3.dcm")
    page.reads("#skipped", "Lossy compression")
    page.reads("#skipped", "1.2.3.dcm")
    page.one("#force").click()
    page.reads("#no-reference", "Add clean scans")
    page.until(page.one("#download").is_enabled)
    page.one("#download").click()
    assert (
        page.downloaded("1.2.3-denoised-100.dcm")
        == client.denoise(lossy, Options(force=True)).content
    )


def test_only_files_that_need_a_look_are_listed_and_only_images_are_offered(page, tmp_path):
    first, second = noisy_slices(2, (48, 40))
    nifti = nibabel.Nifti1Image(first.T[..., None], np.eye(4)).to_bytes()
    files = {"a.nii": nifti, "a.json": b"{}", "b_adc.npy": npy(second), "c.nii": nifti[:500]}
    write(tmp_path, files)
    reviewed(page, *(tmp_path / name for name in files))
    page.one("#skipped-count").click()
    assert [item.text for item in page.all("#skipped-list ul li")] == ["b_adc.npy", "c.nii"]
    page.reads("#skipped-list", "The NIfTI file is truncated or damaged.\nc.nii")
    offered = [option.get_property("text") for option in page.all("#prior-choice optgroup *")]
    assert offered == ["a.nii", "b_adc.npy"]
    page.reads("#force", "denoise 1 file anyway")
    page.one("#force").click()
    page.reads("#series", "Single images (2 files)")


@in_both
def test_a_real_interleaved_series_scrolls_by_position(page, data):
    headers = {f: parsed(f.read_bytes()) for f in (data / "dicom/siemens-t1").glob("*.dcm")}
    reviewed(page, *headers)
    page.one("#stage").send_keys(Keys.PAGE_UP)
    scrolled = []
    for n in range(len(headers)):
        page.reads("#slice-value", f"{n + 1} / {len(headers)}")
        scrolled += [h for f, h in headers.items() if f.name == page.text("#file-name")]
        page.press(Keys.DOWN)
    by_height = sorted(headers.values(), key=lambda header: header.SliceLocation)
    by_time = sorted(headers.values(), key=lambda header: header.AcquisitionTime)
    assert scrolled in (by_height, by_height[::-1])
    assert scrolled not in (by_time, by_time[::-1])


def test_fingers_turn_the_slices_and_volumes_of_a_4d_series_on_a_telephone(page, tmp_path):
    volumes = np.stack([noisy_slices(3, (48, 40)), np.multiply(noisy_slices(3, (48, 40), 9), 0.5)])
    nibabel.save(nibabel.Nifti1Image(volumes.T, np.eye(4)), tmp_path / "time.nii")
    screen = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        reviewed(page, tmp_path / "time.nii")
        page.reads("#series", "time.nii (3 slices × 2 volumes)")
        page.menu("#series-choice").select_by_visible_text("Volume by volume")
        page.reads("#remarks", "volume by volume")
        page.execute_script("document.querySelector('main').scrollTo(0, 0)")
        for part in ("#stage", "#volume"):
            box = page.one(part).rect
            assert box["x"] + box["width"] <= 390
            assert box["y"] + box["height"] <= 800
        touch(page, [(-90, 0)], [(-90, 20)], [(-90, 40)])
        page.reads("#slice-value", "3 / 3")
        first = page.pixels("canvas")
        touch(page, [(-120, 0)], [(-100, 0)], [(-80, 0)])
        page.reads("#volume-value", "2 / 2")
        assert page.pixels("canvas").mean() == pytest.approx(first.mean() / 2, rel=0.1)
        touch(page, [(-90, -20), (-90, 20)], [(-90, -60), (-90, 60)])
        page.reads("#zoom-value", "3.0×")
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_folder_of_pngs_scrolls_in_order_of_name(page, tmp_path):
    images = zip((10, 2, 1), noisy_slices(3, (48, 40)), strict=True)
    write(
        tmp_path,
        {"s.zip": zipped({f"p/{n}.png": png((i * 150).astype(np.uint8)) for n, i in images})},
    )
    reviewed(page, tmp_path / "s.zip")
    page.reads("#file-name", "p/2.png")
    page.one("#stage").send_keys(Keys.DOWN)
    page.reads("#file-name", "p/10.png")


def test_a_review_that_is_cut_short_says_so_and_shows_no_other_series_picture(page, tmp_path):
    for name in "ab":
        files = series(noisy_slices(2, (48, 40)), SeriesDescription=name)
        write(tmp_path, {f"{name}{n}.dcm": content for n, content in enumerate(files)})
    page.execute_script(END_AFTER_LINES, 5)
    reviewed(page, *tmp_path.glob("*.dcm"))
    page.reads("#incomplete", "ended after 2 slices")
    assert page.pixels("canvas").any()
    page.menu("#series").select_by_visible_text("b (2 slices; only 0 of 2 came)")
    page.one("#absent")
    assert not page.pixels("canvas").any()
    assert not page.text("#file-name") + page.text("#before")


def test_a_review_past_the_pages_limit_says_so(page, tmp_path):
    write(tmp_path, {"s.zip": zipped(series(noisy_slices(2, (48, 40))))})
    page.execute_script(SWELL_THE_LAST_SLICE)
    reviewed(page, tmp_path / "s.zip")
    page.reads("#errors", "more than a browser can hold")
    page.reads("#incomplete", "ended after 1 slice")


def test_another_series_of_the_exam_can_be_the_guide(page, tmp_path):
    exam = one_study()
    for seed, name in enumerate(["a", "b"]):
        [file] = series(noisy_slices(1, (48, 40), seed), SeriesDescription="T2", **exam)
        write(tmp_path, {f"{name}.dcm": file})
    reviewed(page, *tmp_path.glob("*.dcm"))
    page.reads("#drew-on", "This slice alone")
    page.menu("#guide-choice").select_by_visible_text("T2")
    page.reads("#drew-on", "A guide")
    assert [option.text for option in page.menu("#series").options] == ["T2 · b.dcm (1 slice)"]


def test_one_of_two_zips_is_the_prior_until_other_files_come(page, tmp_path):
    for name, sigma in (("now", 0.08), ("then", 0.01)):
        images = [noisy(brain(84 + 2 * n), sigma, n) for n in range(5)]
        files = series(images, 2, SeriesDescription="T2")
        write(tmp_path, {f"{name}.zip": zipped(files, zipfile.ZIP_DEFLATED)})
    reviewed(page, *tmp_path.glob("*.zip"))
    assert len(page.menu("#series").options) == 2
    page.menu("#prior-choice").select_by_visible_text("T2 · then")
    page.menu("#floor-choice").select_by_visible_text("Keep")
    page.until(lambda: page.one("#download").is_enabled())
    assert [option.text for option in page.menu("#series").options] == ["T2 · now (5 slices)"]
    page.reads("#remarks", "The prior was used")
    page.reads("#drew-on", "A prior exam")
    assert min(page.pixels("prior").std(), page.pixels("attention").std()) > 1
    page.one("#download").click()
    results = unzipped(page.downloaded("denoised-100.zip"))
    entries = json.loads(results["report.json"])["entries"]
    assert {entry["name"] for entry in entries if entry["status"] == "prior"} == {
        f"then/{n}.dcm" for n in range(5)
    }
    assert "floor kept" in parsed(results["now/0.dcm"]).DerivationDescription

    page.choose(tmp_path / "then.zip")
    page.reads("#series", "T2 (5 slices)")
    assert page.menu("#prior-choice").first_selected_option.text == "None"
