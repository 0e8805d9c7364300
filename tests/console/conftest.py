import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from diploid_mesh.console.app import running
from tests.support.waiting import PATIENCE

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
async def console(nodes):
    """Starts an identity's console on a client node, as the command does, and gives its link."""
    async with AsyncExitStack() as stack:

        async def start(name):
            return await stack.enter_async_context(running(await nodes.open(name, "client")))

        yield start


@pytest.fixture
async def page(console):
    """A tab in headless Chromium. A script error or a breach of the page's policy fails the test."""
    chromium = shutil.which("chromium")
    assert chromium, "the console's tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE * 1000)
    problems = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        tab = await browser.new_page(locale="en-US")
        tab.set_default_timeout(PATIENCE * 1000)
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
        yield tab
        await browser.close()
    assert not problems
