import pytest
from browsers import Chromium, Firefox
from selenium.webdriver import Keys

from servers import KEY


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Chromium(tmp_path_factory.mktemp("downloads")) as browser:
        yield browser


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    with Firefox(tmp_path_factory.mktemp("downloads")) as browser:
        yield browser


@pytest.fixture
def browser(request, denoiser, client):
    browser = request.getfixturevalue(getattr(request, "param", "chromium"))
    yield browser
    script = "return performance.getEntriesByType('resource').map(e => e.name)"
    loaded, faults = browser.execute_script(script), browser.faults()
    browser.execute_script("sessionStorage.clear()")
    browser.get("about:blank")
    assert all(address.removeprefix("blob:").startswith(denoiser.url) for address in loaded)
    assert not faults


@pytest.fixture
def page(browser, denoiser):
    browser.get(denoiser.url)
    browser.one("#key").send_keys(KEY, Keys.ENTER)
    browser.until(lambda: browser.execute_script("return sessionStorage.length"))
    return browser
