"""A real browser, where one is installed."""

import shutil

import pytest

LOOK = """async () => {
    const sounds = [...document.querySelectorAll("audio")];
    const loaded = a => a.readyState || a.error || new Promise(done => a.onloadedmetadata = a.onerror = done);
    await Promise.all(sounds.map(loaded));
    return {
        text: document.body.innerText,
        tags: [...new Set([...document.querySelectorAll("*")].map(element => element.localName))],
        images: [...document.images].map(image => image.naturalWidth),
        sounds: sounds.filter(sound => !sound.closest("#groups")).map(sound => sound.duration),
        group_sounds: sounds.filter(sound => sound.closest("#groups")).map(sound => sound.duration),
    };
}"""
FLAGS = ["--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def open_in_browser(path):
    """What the page shows. It must ask for nothing but itself, and log no error."""
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser_path:
        pytest.skip("needs Chromium or Chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=FLAGS)
        page, requests, messages = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        seen = page.evaluate(LOOK)
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not messages
    return seen
