"""Upgrading from the last release, whose real code writes the stores and runs the other peer."""

import asyncio
import json
import os
import signal
from contextlib import suppress

import pytest

from tests.support import plain_peers
from tests.support.outsider import Outsider
from tests.support.released import ReleasedPeer
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)  # Each command of the release is a new process.

MEMORY = {"memory_enabled": True, "memory_profile": "HTTP APIs and their bugs"}


def recalled(peer, query):
    printed = peer.quickly("recall", query, "--json").stdout
    return [json.loads(line)["content"] for line in printed.splitlines()]


def statuses(log):
    return {line["body"]: line["status"] for line in log if line["kind"] == "message"}


@pytest.mark.both_databases
def test_a_released_store_and_its_backup_carry_on(fleet, vault, store_url, tmp_path):
    database = {}
    if store_url:
        database["store_url"] = store_url
    lin, ada = fleet.peer("lin", **MEMORY, **database), fleet.peer("ada", **MEMORY)
    bea, eve = Outsider("bea").enrol(vault), Outsider("eve").enrol(vault)
    old = ReleasedPeer(lin)
    old.launch(*old.recorder())
    ada.serve()
    old.ready()
    until(lambda: "lin" in json.loads(ada.quickly("remember", "Hello", "--json").stdout)["shared_with"])
    until(lambda: recalled(old, "hello"))
    ada.process.stop()

    # Leave a message in each unfinished status, and frames for a partner that is away.
    running = f"wait {tmp_path}/go"
    old.run("peers", "policy", "eve", "hold")
    eve.post(old.url, "lin", "held", id="m0")
    for id, body in [("m1", "done"), ("m2", running), ("m3", "pending")]:
        bea.post(old.url, "lin", body, id=id)
    agent = old.turns(2)[1]["pid"]
    old.run("send", "ada", "queued")
    old.run("mood", "Weary of bugs in HTTP APIs")
    old.run("backup", tmp_path / "backup.db")
    old.process.kill()
    with suppress(ProcessLookupError):
        os.kill(agent, signal.SIGKILL)
    before = old.log()
    assert statuses(before) == {
        "held": "held",
        "done": "done",
        running: "running",
        "pending": "pending",
        "queued": "queued",
    }

    restored = fleet.peer("lin", state_path=tmp_path / "restored", **MEMORY)
    assert "eve is on hold" in restored.quickly("restore", tmp_path / "backup.db").stdout
    assert statuses(restored.log()) == statuses(before)
    assert "Hello" in restored.quickly("recall", "hello").stdout

    for was, now in zip(before, lin.log(), strict=True):
        assert was.items() <= now.items()
    assert "upgrade diploid-mesh" in old.run("log", status=1).stderr

    (tmp_path / "go").touch()
    ada.launch()
    lin.serve(*lin.recorder())
    assert bea.post(lin.url, "lin", "done", id="m1").json()["status"] == "duplicate"
    assert [(turn["id"], turn["redelivery"]) for turn in lin.turns(4)[2:]] == [("m2", "1"), ("m3", "0")]
    lin.quickly("release", "m0")
    assert lin.turns(5)[4]["body"] == "held"
    until(lambda: ada.log(body="queued") and lin.log(body="queued", status="delivered"))
    until(lambda: ada.log(kind="mood"))  # Only the frame that the release queued can bring this.
    until(lambda: "Weary" in ada.quickly("recall", "weary").stdout)
    assert "Hello" in lin.quickly("recall", "hello").stdout


def test_a_released_peer_and_a_new_one_talk_both_ways(fleet):
    old = ReleasedPeer(fleet.peer("ada", max_turn_attempts=1, **MEMORY))
    new = fleet.peer("lin", max_turn_attempts=1, **MEMORY)
    old.launch(*old.recorder("answer=from ada"))
    new.serve(*new.recorder("answer=from lin"))
    old.ready()

    for sender, receiver in [(old, new), (new, old)]:
        failing = json.loads(sender.quickly("send", receiver.name, "fail", "--session", "a", "--json").stdout)
        asked = sender.quickly("send", receiver.name, "ping", "--wait", 60)
        assert asked.stdout.strip() == f"from {receiver.name}"
        sender.process.says(f"{failing['id']} to {receiver.name} failed: .*could not finish the turn")

        finding = f"Token refresh races, says {sender.name}"
        sender.quickly("remember", finding, "--key", "bug")
        until(lambda: finding in recalled(receiver, "token"))  # noqa: B023
        sender.quickly("forget", "bug")
        until(lambda: finding not in recalled(receiver, "token"))  # noqa: B023

    # The release knows nothing of expiry or of replacing.
    new.quickly("remember", "Deploys are frozen", "--expires", "1d")
    new.quickly("remember", "Deploys take an hour", "--key", "slow")
    until(lambda: len(recalled(old, "deploys")) == 2)
    new.quickly("remember", "Deploys take a minute", "--replaces", "slow")
    new.quickly("remember", "Deploys are frozen", "--expires", "1s")
    until(lambda: recalled(old, "deploys") == ["Deploys take a minute"])


async def test_a_released_peer_gets_nothing_that_it_cannot_take(fleet, nodes, monkeypatch):
    old = ReleasedPeer(fleet.peer("lin"))
    old.serve(*old.recorder())

    async def send_to_us(text):
        await asyncio.to_thread(old.run, "send", "ada", text)

    await plain_peers.try_everything(nodes, monkeypatch, "lin", send_to_us)
    assert [turn["body"] for turn in old.turns(3)] == ["deploy now", "well?", "pong"]
    [stopped] = old.log(body="hang")
    assert (stopped["status"], "its operator cancelled it" in stopped["error"]) == ("failed", True)
    assert "refused" not in old.process.output
