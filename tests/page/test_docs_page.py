"""The OpenAPI page, in a browser."""

import subprocess

from selenium.webdriver import Keys

from scans import dicom, write
from servers import KEY, program


def test_a_dicom_is_denoised_from_the_page_and_by_its_curl_command(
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
    script = "return ui.oas3Selectors.requestBodyValue('/v1/denoise', 'post')?.size"
    browser.until(lambda: browser.execute_script(script))
    browser.one("button.execute").click()
    browser.one(".live-responses-table a[download]").click()
    expected = client.denoise(source).content
    assert browser.downloaded("denoised.dcm") == expected

    program("curl")
    command = browser.one(".curl-command pre").get_property("textContent")
    environment = {"PATH": "/usr/bin:/bin"}  # With no proxy.
    assert not subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment)
    assert (tmp_path / "denoised.dcm").read_bytes() == expected
