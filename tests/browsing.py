"""Driving Chromium against servers that the tests start on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

PATIENCE = 180
_CHART = """
const chart = (name) => {
  const views = [...Bokeh.index.query((view) => view.model.name == name && view.el?.offsetParent)]
  return views[views.length - 1]
}
const source = (name, glyph) => chart(name)?.model.renderers.find((r) => r.glyph.type == glyph).data_source.data
"""


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=path, args=quiet)
        yield browser
        browser.close()


def _is_listening(url):
    """JupyterLab prints its address before it listens there."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@contextmanager
def started(folder, arguments, pattern, **environment):
    """Run a Python module until the block ends, and give the first address that it prints."""
    log = folder / "server.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=os.environ | environment)
    try:
        deadline = time.monotonic() + 2 * PATIENCE
        while not ((found := re.search(pattern, log.read_text())) and _is_listening(found[1])):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield found[1]
    finally:
        process.terminate()
        process.wait(PATIENCE)


def served(folder, *arguments, **environment):
    return started(folder, ["hpcperf", *arguments], r"Open (http\S+)\n", **environment)


class Visit:
    """A laptop's page that records its faults. A request to any other host is recorded, and never sent."""

    def __init__(self, browser):
        self.page = page = browser.new_page(viewport={"width": 1366, "height": 768})
        self.faults = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(f"a script ran: {dialog.message}"), dialog.dismiss()))
        page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), self._refuse)

    def _refuse(self, route):
        self.faults.append(f"outside request: {route.request.url}")
        route.abort()

    def js(self, expression):
        return self.page.evaluate(f"() => {{ {_CHART} return {expression} }}")

    def until(self, condition):
        self.page.wait_for_function(f"() => {{ if (!window.Bokeh?.index) return false; {_CHART} return {condition} }}")

    def sees(self, text):
        self.page.get_by_text(text).filter(visible=True).first.wait_for()

    def settle(self):
        self.page.locator(".loading").first.wait_for(state="detached")
        self.page.wait_for_timeout(300)

    def point(self, name, x, y):
        """Where a point of a chart's data is on the screen."""
        self.settle()
        return self.js(f"""((view) => {{
            const box = view.el.getBoundingClientRect()
            return [box.left + view.frame.x_scale.compute({x}), box.top + view.frame.y_scale.compute({y})]
        }})(chart("{name}"))""")

    def hover(self, name, x, y, text):
        left, top = self.point(name, x, y)
        self.page.mouse.move(left - 2, top)
        self.page.mouse.move(left, top, steps=2)
        tooltip = self.page.locator(".bk-tooltip-content").filter(has_text=text, visible=True).first
        tooltip.wait_for()
        return " ".join(tooltip.inner_text().split())

    def zoom(self, name, x, y, notches):
        self.page.mouse.move(*self.point(name, x, y))
        for _ in range(notches):
            self.page.mouse.wheel(0, -300)
            self.page.wait_for_timeout(50)

    def tab(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def ask(self, question):
        self.page.get_by_label("Question").fill(question)
        self.page.get_by_label("Question").press("Enter")

    def fits(self):
        return self.js("document.documentElement.scrollWidth <= 1366")
