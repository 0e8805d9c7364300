"""The page in headless Chromium, on real nodes."""

import re

from playwright.async_api import expect

from diploid_mesh.actions import sending
from diploid_mesh.mail.drafts import Caller, Draft
from tests.console.seeding import put, put_failed_send
from tests.support.nodes import Scripted, stored
from tests.support.waiting import eventually

HOSTILE = "<img src=x onerror=\"document.title='owned'\"><script>alert(1)</script><a href=x>&amp;</a>"


async def go(page, tab):
    await page.locator("#tabs").get_by_role("link", name=tab).click()


async def press(scope, name):
    await scope.get_by_role("button", name=name).click()


async def test_a_held_message_is_released_and_its_turn_runs(nodes, console, page):
    async def answer(turn, message):
        return "Deployed."

    agent = Scripted(answer)
    await nodes.open("us", host=agent, listen=True)
    bob = await nodes.open("bob", listen=True)
    await page.goto(await console("us"))
    await page.get_by_label("Policy for bob").select_option("hold")
    await expect(page.locator("#toast")).to_have_text("bob: hold.")
    assert "token" not in page.url

    await go(page, "Attention")
    await expect(page.get_by_text("Nothing is held")).to_be_visible()
    await sending.send(bob, Draft("us", "Deploy it"), Caller())
    await page.get_by_role("link", name="Thread", exact=True).click()
    question = page.locator(".talk .message.in")
    await expect(question.locator(".badge")).to_have_text("held")
    assert agent.bodies == []

    await press(question, "Release")
    await expect(page.locator(".talk .badge")).to_have_text(["done", "delivered"])
    await expect(page.locator(".talk .body")).to_have_text(["Deploy it", "Deployed."])
    await expect(question).to_contain_text("1 attempt")
    assert agent.bodies == ["Deploy it"]


async def test_send_reply_retry_and_cancel(nodes, console, page):
    us = await nodes.open("us", listen=True)
    bob = await nodes.open("bob", listen=True)
    await page.goto(await console("us"))
    await go(page, "Send")
    await page.get_by_label("To", exact=True).fill("nobody")
    await page.get_by_label("Message").fill("Hello")
    await press(page, "Send")
    await expect(page.locator("#toast")).to_contain_text("unknown peer nobody")
    await page.get_by_label("To", exact=True).fill("bob")
    await press(page, "Send")
    await expect(page.locator(".talk .badge")).to_have_text(["delivered"])

    [hello] = await stored(bob, body="Hello")
    await page.get_by_label("Message").fill("Half typed")
    await sending.send(bob, Draft("us", "Which one?", ref=hello.id), Caller())
    await expect(page.locator(".talk .body")).to_have_text(["Hello", "Which one?"])
    await press(page, "Send")
    [reply] = await eventually(lambda: stored(bob, body="Half typed"))
    assert reply.root == hello.root

    for body in ("Again", "Never"):
        await us.store.write(put_failed_send, "bob", body)
    await go(page, "Attention")
    await page.locator(".segments").get_by_text("Failed").click()
    await press(page.locator(".message", has_text="Again"), "Retry")
    await press(page.locator(".message", has_text="Never"), "Cancel")
    await expect(page.get_by_text("Nothing has failed")).to_be_visible()
    await eventually(lambda: stored(bob, body="Again"))
    assert await stored(us, body="Never", status="cancelled")


async def test_peers_text_stays_text_and_nothing_comes_from_elsewhere(nodes, console, page):
    us = await nodes.open("us")
    us.own.vault.save("eve", us.own.key.public_key(), description=HOSTILE)
    body = HOSTILE + "\u202e" + "x" * 3000 + "the end"
    await us.store.write(lambda tx: put(tx, "eve", body, "failed", error=HOSTILE))
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    link = await console("us")
    url, token = link.split("#token=")
    await page.goto(url)
    await expect(page.get_by_text("This page needs its token")).to_be_visible()

    async def shows_text(selector):
        await expect(page.locator(selector)).to_contain_text(HOSTILE)
        await expect(page.locator("main img, main script, main a[href=x]")).to_have_count(0)

    await page.goto(link)
    await shows_text(".who")
    await go(page, "Threads")
    for selector in (".subject", ".body", ".error"):
        await shows_text(selector)
    await page.get_by_role("searchbox", name="Search").fill(HOSTILE)
    await page.keyboard.press("Enter")
    await shows_text(".narrow h2")
    await expect(page.locator(".body")).not_to_contain_text("the end")
    await press(page, "Show all")
    await expect(page.locator(".body")).to_contain_text(re.compile(r"\\u202ex{3000}the end"))
    assert all(each.startswith(url) and token not in each for each in requested)


async def test_many_peers_and_threads_are_summed_up_and_paged(nodes, console, page):
    us = await nodes.open("us")
    await page.goto(await console("us"))
    await expect(page.get_by_text("No peers yet")).to_be_visible()
    names = [f"peer-{number:02}" for number in range(60)]
    for name in names:
        us.own.vault.save(name, us.own.key.public_key())
    await us.store.write(lambda tx: [put(tx, name, f"from {name}") for name in [*names, "peer-59"]])
    await expect(page.locator(".band text")).to_have_text(
        ["peer-592", *(f"{name}1" for name in names[:5]), "54 others54"]
    )
    await expect(page.locator("tbody tr")).to_have_count(50)
    await page.get_by_label("Filter peers").fill("PEER-59")
    await page.locator("tbody").get_by_role("link", name="peer-59").click()
    await expect(page.locator(".thread")).to_have_count(2)
    await page.get_by_role("link", name="Show all").click()
    await expect(page.locator(".thread")).to_have_count(50)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".thread")).to_have_count(11)


async def test_a_new_message_does_not_slide_under_the_pointer(nodes, console, page):
    us = await nodes.open("us")
    await us.store.write(put, "bob", "Read and approved", "held")
    await page.goto(await console("us"))
    await go(page, "Attention")
    await page.get_by_role("button", name="Release").hover()
    await us.store.write(put, "eve", "Never seen", "held")
    await expect(page.locator(".segments [aria-current]")).to_have_text("Held2")
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator(".body")).to_have_text(["Never seen"])
    assert [message.peer for message in await stored(us, status="held")] == ["eve"]
