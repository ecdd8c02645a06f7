"""The manual as a site: its strict build, and its pages in headless Chromium."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.reports.test_in_browser import CHROMIUM

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.sweep


def build(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")


@pytest.fixture
def address(tmp_path):
    built = build(ROOT, tmp_path)
    assert built.returncode == 0, built.stderr
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_search_api_pages_and_linked_files_work_without_other_hosts(address):
    outside = []

    def only_ours(route):
        if route.request.url.startswith(address):
            route.continue_()
        else:
            outside.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(120_000)
        page.context.route("**/*", only_ours)
        page.goto(address)
        page.get_by_role("textbox", name="Search").press_sequentially("Skellam")
        page.locator(".md-search-result a[href*='trust.html']").first.wait_for()
        page.goto(address + "api.html")
        page.locator("article").get_by_role("link", name="lira", exact=True).click()
        page.wait_for_url("**/api/attacks.membership.html#lira")
        assert page.locator(".doc-function").filter(has=page.locator("h2[id$='.lira.lira']")).count() == 1
        assert page.locator("article blockquote").count() == 0 < page.locator("pre", has_text=">>> ").count()
        page.goto(address + "guides/extend-the-suite.html")
        page.get_by_role("link", name="sign_sgd.py").first.click()
        page.get_by_text("class SignSGD(Method)").wait_for()
    assert outside == []


def test_a_broken_link_or_anchor_and_an_unlisted_page_fail_the_build(tmp_path):
    root = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "build", "privfed-run"))
    (root / "docs/unlisted.md").write_text("[a](trust.md#no-such-heading) [b](../examples/no_such_file.py)")
    built = build(root, tmp_path / "site")
    warnings = built.stderr[built.stderr.index("WARNING") :]
    assert built.returncode != 0
    assert all(text in warnings for text in ("#no-such-heading", "no_such_file.py", "- unlisted.md"))
