"""Headless browsers, for timing the HTML report and for testing it. Files are saved to `downloads`."""

import os

from selenium import webdriver

FLAGS = ["headless", "no-first-run", "window-size=1280,900"]
FLAGS += [f"disable-{part}" for part in ("gpu", "quic", "background-networking", "component-update", "sync")]


def wait_until_drawn(browser):
    """The tables and the charts. The page itself does the waiting, since asking it again and again slows it."""
    browser.execute_async_script(
        "const check = () => document.body.ariaBusy === 'false' ? arguments[0]() : setTimeout(check, 10); check()"
    )


def start_chromium(program, driver, downloads=None):
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS, *(["no-sandbox"] if is_root else [])]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    if downloads:
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})
    return browser


def start_firefox(program, driver, downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    for flag in ("--headless", "--width=1280", "--height=900"):
        options.add_argument(flag)
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        # It stays off the network, and starts no processes ahead of need.
        "network.dns.disabled": True,
        "dom.ipc.processPrelaunch.enabled": False,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))
