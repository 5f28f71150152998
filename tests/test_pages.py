"""The review page and the OpenAPI page, in Chromium."""

import base64
import io
import json
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from selenium.common.exceptions import TimeoutException, WebDriverException
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from cstd_denoising.options import Options
from scans import brain, dicom, noisy_slices, parsed, series, unzipped, write
from servers import KEY, program

MARKUP = '<img src=x onerror="document.title=1">'


class Browser(Chrome):
    def one(self, selector):
        return self.until(
            lambda: next((e for e in self.all(selector) if e.is_displayed()), None), selector
        )

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def until(self, condition, what=""):
        waiting = WebDriverWait(self, 30, 0.05, [WebDriverException])
        return waiting.until(lambda _: condition(), what)

    def reads(self, selector, text):
        with suppress(TimeoutException):
            self.until(lambda: text in self.all(selector)[0].text)
        assert text in self.all(selector)[0].text, self.all("body")[0].text

    def choose(self, *paths, kind="files"):
        self.all(f"#{kind}")[0].send_keys("\n".join(map(str, paths)))

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def pixels(self, canvas):
        script = f"requestAnimationFrame(() => arguments[0]({canvas}.toDataURL()))"
        content = base64.b64decode(self.execute_async_script(script).split(",")[1])
        return np.asarray(Image.open(io.BytesIO(content)).convert("L"), float)

    def downloaded(self, name):
        self.until((self.downloads / name).exists, name)
        self.until(lambda: (self.downloads / name).stat().st_size)
        return (self.downloads / name).read_bytes()


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    options, downloads = ChromeOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = program("chromium")
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
        options.add_argument(f"--{flag}")
    options.add_argument("--window-size=1440,1000")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Browser(options, ChromeService(program("chromedriver"))) as browser:
        browser.downloads = downloads
        yield browser


@pytest.fixture
def browser(chromium, denoiser, client):
    yield chromium
    loaded = chromium.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(address.startswith(denoiser.url) for address in loaded)
    assert not [line for line in chromium.get_log("browser") if line["source"] != "network"]
    chromium.execute_script("sessionStorage.clear()")
    chromium.get("about:blank")


@pytest.fixture
def page(browser, denoiser):
    browser.get(denoiser.url)
    browser.one("#key").send_keys(KEY, Keys.ENTER)
    browser.until(lambda: browser.execute_script("return sessionStorage.key"))
    return browser


def test_a_wrong_key_is_asked_for_again(browser, denoiser):
    browser.get(f"{denoiser.url}/#library")
    browser.one("#key").send_keys("wrong", Keys.ENTER)
    browser.reads("#key-advice", "refused")
    browser.press(Keys.ESCAPE)
    browser.reads("#error", "needs its API key")
    browser.one("#retry").click()
    browser.one("#key").send_keys(KEY, Keys.ENTER)
    browser.reads("#library-empty", "The library is empty")


def test_a_folder_is_reviewed_from_the_keyboard_and_downloaded(page, http, client, tmp_path):
    http.post("/v1/references", content=dicom(brain(70), "OTHER")).raise_for_status()
    slices = series(noisy_slices(5), SeriesDescription=MARKUP)
    files = {f"exam/Å/{9 - n}": content for n, content in enumerate(slices)}
    write(tmp_path, files | {f"exam/{MARKUP}.txt": b"not an image"})
    page.choose(tmp_path / "exam", kind="folder")
    page.until(page.one("#download").is_enabled)

    page.reads("#slice-value", "3 / 5")
    assert Select(page.one("#series")).first_selected_option.text == f"{MARKUP} (5 slices)"
    page.one("#skipped-count").click()
    page.reads("#skipped-list", f"{MARKUP}.txt: This is not DICOM")
    page.one("#skipped-count").click()
    assert page.title == "cstd review"
    before, after = (float(page.one(which).text) for which in ("#before", "#after"))
    assert before == pytest.approx(80, rel=0.15)
    assert after < before / 3
    page.until(lambda: page.one("#reference").get_property("naturalWidth") == 80)
    assert page.pixels("attention").std() > 1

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
    results = unzipped(page.downloaded("denoised.zip"))
    entries = json.loads(results.pop("report.json"))["entries"]
    assert results.keys() == files.keys()
    assert len(entries) == 6
    assert "strength 0.5" in parsed(results["exam/Å/5"]).DerivationDescription


def test_the_wheel_turns_slices_and_a_drag_windows_or_divides(page, tmp_path):
    write(tmp_path, {f"{n}.dcm": content for n, content in enumerate(series(noisy_slices(3)))})
    page.choose(*tmp_path.glob("*.dcm"))
    page.until(page.one("#download").is_enabled)
    stage, handle = page.one("#stage"), page.one("#handle")
    ActionChains(page, 0).scroll_from_origin(ScrollOrigin.from_element(stage), 0, 50).perform()
    page.reads("#slice-value", "3 / 3")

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
    write(tmp_path, {"slice.dcm": lossy})
    drop = {"items": [], "files": [str(tmp_path / "slice.dcm")], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        page.execute_cdp_cmd(
            "Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": drop}
        )
    page.reads("#skipped", "slice.dcm: Lossy compression")
    page.one("#force").click()
    page.reads("#no-reference", "Add clean scans")
    page.until(page.one("#download").is_enabled)
    page.one("#download").click()
    assert (
        page.downloaded("slice-denoised.dcm") == client.denoise(lossy, Options(force=True)).content
    )


def test_the_library_is_filled_browsed_and_emptied(page, client, tmp_path):
    write(tmp_path, {f"{n}.dcm": dicom(brain() + n / 1000, f"P{n % 2}") for n in range(50)})
    page.one("#to-library").click()
    page.one("#library-empty")
    page.choose(*tmp_path.glob("*.dcm"))
    page.reads("#library-news", "50 slices added")
    page.one("#later").click()
    page.reads("#page-range", "49 to 50")
    page.until(lambda: page.one("#references img").get_property("naturalWidth") == 80)
    page.one("#references button").click()
    page.press(Keys.ENTER)  # The button in focus is the one that keeps it.
    page.one("#references button").click()
    page.one("#confirm").click()
    page.reads("#library-count", "49 references")
    page.one("#subject").send_keys("P0")
    page.one("#remove-subject").click()
    page.one("#confirm").click()
    page.until(lambda: len(page.all("#references li")) in (24, 25))
    assert len({reference.subject for reference in client.references().references}) == 1


def test_the_openapi_page_uploads_a_dicom_and_downloads_the_result(
    browser, denoiser, client, tmp_path
):
    source = dicom()
    write(tmp_path, {"slice.dcm": source})
    browser.get(f"{denoiser.url}/docs")
    browser.one("button.authorize").click()
    browser.one(".modal-ux input").send_keys(KEY, Keys.ENTER)
    browser.one(".modal-ux .close-modal").click()
    browser.one("[data-path='/v1/denoise']").click()
    browser.one("input[type=file]").send_keys(str(tmp_path / "slice.dcm"))
    browser.until(
        lambda: browser.execute_script(
            "return ui.oas3Selectors.requestBodyValue('/v1/denoise', 'post')?.size"
        )
    )
    browser.one("button.execute").click()
    browser.one(".live-responses-table a[download]").click()
    assert browser.downloaded("denoised.dcm") == client.denoise(source).content
