from playwright.async_api import expect

from diploid_mesh.console.app import running
from diploid_mesh.memory import receiving
from tests.console.seeding import put
from tests.console.test_browser import HOSTILE, go, press


async def test_memories_are_shown_as_text_found_and_forgotten(nodes, page):
    node = await nodes.open("us", memory={"enabled": True})
    node = await receiving.plug_in(node)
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


async def test_sigma_comm_is_decoded(nodes, console, page):
    us = await nodes.open("us")
    await us.store.write(put, "bob", "✓ seal worn, <b>hose</b> |¬ pump |#3", "held")
    await page.goto(await console("us"))
    await go(page, "Attention")
    await expect(page.locator(".decoded dd")).to_have_text(
        ["finished", "seal worn", "<b>hose</b>", "pump", "its ΣComm count says #3, but it has 2 item(s)"]
    )
