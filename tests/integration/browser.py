"""Headless Chromium, with no network."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service


def open_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.arguments.extend([
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--window-size=1280,800",
        "--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)])
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver") or ""), options=options)
