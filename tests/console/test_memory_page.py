from playwright.async_api import expect

from diploid_mesh.console.app import running
from diploid_mesh.memory import receiving
from tests.console.test_browser import HOSTILE, go, press


async def test_memories_are_shown_as_text_found_and_forgotten(nodes, page):
    node = await nodes.open("us", memory={"enabled": True})
    await receiving.plug_in(node)
    await node.memory.remember(HOSTILE, ["<b>"])
    async with running(node) as link:
        await page.goto(link)
        await go(page, "Memory")
        await expect(page.locator(".body")).to_have_text([HOSTILE])
        await node.memory.remember("Retry with jitter")
        await expect(page.locator(".body")).to_have_text(["Retry with jitter", HOSTILE])
        await page.get_by_label("Recall").fill("retries")
        await page.keyboard.press("Enter")
        await expect(page.locator(".body")).to_have_text(["Retry with jitter"])
        await press(page, "Forget")
        await expect(page.get_by_text("Nothing to recall")).to_be_visible()
