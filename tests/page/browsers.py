"""Chromium and Firefox, with the few steps that the pages' tests share."""

import base64
import io
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.common.exceptions import TimeoutException, WebDriverException
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from servers import program

in_both = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


class Steps:
    def one(self, selector):
        return self.until(
            lambda: next((e for e in self.all(selector) if e.is_displayed()), None), selector
        )

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def until(self, condition, what=""):
        waiting = WebDriverWait(self, 30, 0.1, [WebDriverException])
        return waiting.until(lambda _: condition(), what)

    def text(self, selector):
        return self.all(selector)[0].text

    def reads(self, selector, text):
        with suppress(TimeoutException):
            self.until(lambda: text in self.text(selector))
        assert text in self.text(selector), self.text("body")

    def choose(self, *paths, kind="files"):
        self.all(f"#{kind}")[0].send_keys("\n".join(map(str, paths)))

    def menu(self, selector):
        return Select(self.one(selector))

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()

    def pixels(self, canvas):
        script = f"""const [done] = arguments;
            requestAnimationFrame(() => done(document.getElementById('{canvas}').toDataURL()))"""
        content = base64.b64decode(self.execute_async_script(script).split(",")[1])
        return np.asarray(Image.open(io.BytesIO(content)).convert("L"), float)

    def downloaded(self, name):
        path = self.downloads / name
        self.until(lambda: path.exists() and path.stat().st_size, name)
        content = path.read_bytes()
        path.unlink()
        return content


class Chromium(Steps, webdriver.Chrome):
    def __init__(self, downloads):
        self.downloads, options = downloads, webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
            options.add_argument(f"--{flag}")
        options.add_argument("--window-size=1440,1000")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        super().__init__(options, webdriver.ChromeService(program("chromedriver")))

    def drop(self, *paths):
        data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            event = {"type": step, "x": 300, "y": 300, "data": data}
            self.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def faults(self):
        return [line for line in self.get_log("browser") if line["source"] != "network"]


class Firefox(Steps, webdriver.Firefox):
    def __init__(self, downloads):
        self.downloads, options = downloads, webdriver.FirefoxOptions()
        options.binary_location = program("firefox-esr")
        for flag in ("--headless", "--width=1440", "--height=1000"):
            options.add_argument(flag)
        options.set_preference("network.dns.forceResolve", "127.0.0.1")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        super().__init__(options, webdriver.FirefoxService(program("geckodriver")))

    def faults(self):
        """Its driver gives no console. The page reports the faults that it catches."""
        return [row.text for row in self.all("#errors span") if "fault of its own" in row.text]
