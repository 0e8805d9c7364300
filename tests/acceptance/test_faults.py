"""A full disk, a crowded store and a flood, against real processes."""

import errno
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from tests.support.nodes import Scripted, stored
from tests.support.outsider import Outsider, http
from tests.support.processes import COMMAND
from tests.support.waiting import eventually, until

SENDER = """
import asyncio, pathlib, sys
from diploid_mesh import settings
from diploid_mesh.actions.sending import send
from diploid_mesh.runtime import open_node
from diploid_mesh.mail.drafts import Caller, Draft

async def main(vault, label, count):
    async with open_node(settings.load({"agent_name": "ada", "vault_path": vault})) as node:
        print("ready", flush=True)
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.02)
        for number in range(int(count)):
            result = await send(node, Draft("lin", f"{label} {number}"), Caller())
            print(result.status, result.id, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


def on_a_small_disk(folder):
    """Goes before a command, which then finds a 4 MiB file system at `folder`. No other process does."""
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]


def test_a_full_disk_gives_503_and_then_recovers_with_nothing_lost(fleet, vault, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if sys.platform != "linux" or subprocess.run([*on_a_small_disk(disk), "true"]).returncode:
        pytest.skip("this machine gives a test no mount namespace")
    eve, ada = Outsider("eve").enrol(vault), fleet.peer("ada").launch()
    lin = fleet.peer("lin", state_path=disk / "lin")
    serve = [COMMAND, "serve", *lin.identity, "--port", lin.port, *lin.recorder()]
    lin.process = fleet.start([*on_a_small_disk(disk), *serve], lin.env)
    assert eve.post(lin.ready().url, "lin", f"wait {tmp_path}/go", id="m1").status_code == 202
    lin.turns(1)

    filler = Path(f"/proc/{lin.process.popen.pid}/root{disk}/filler")
    with pytest.raises(OSError) as full:
        filler.write_bytes(bytes(5 * 2**20))
    assert full.value.errno == errno.ENOSPC
    fitted = []  # SQLite's log is reused, and so has some room of its own.
    while eve.post(lin.url, "lin", "fits", id=f"f{len(fitted)}").status_code == 202:
        fitted.append(f"f{len(fitted)}")
    refused = eve.post(lin.url, "lin", "refused at first", id="m2")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    sent = ada.ready().json("send", "lin", "retried unattended")
    assert sent["status"] == "queued" and "503" in sent["error"]
    (tmp_path / "go").touch()
    lin.process.says("cannot record how message m1 ended: .*disk is full")

    filler.unlink()
    assert eve.post(lin.url, "lin", "refused at first", id="m2").json()["status"] == "accepted"
    assert eve.post(lin.url, "lin", f"wait {tmp_path}/go", id="m1").json()["status"] == "duplicate"
    until(lambda: ada.log(id=sent["id"], status="delivered"))
    assert Counter((turn["id"], turn["redelivery"]) for turn in lin.turns(3 + len(fitted))) == {
        (id, "0"): 1 for id in ("m1", "m2", sent["id"], *fitted)
    }
    assert "Traceback" not in lin.process.output


@pytest.mark.parametrize("role", ["server", "client"])
async def test_eight_processes_send_through_one_store(fleet, nodes, vault, tmp_path, role):
    """With no server, the senders deliver for each other."""
    agent, each = Scripted(), 25
    await nodes.open("lin", host=agent, listen=True, max_wakes_per_hour=0)
    ada = await nodes.open("ada", role)
    senders = [fleet.start([sys.executable, "-c", SENDER, vault, label, each]) for label in range(8)]
    await eventually(lambda: all(sender.output for sender in senders))
    (tmp_path / "go").touch()
    await eventually(lambda: all(sender.popen.poll() is not None for sender in senders))

    assert [sender.popen.returncode for sender in senders] == [0] * 8
    told = [line.split() for sender in senders for line in sender.output.splitlines()[1:]]
    assert Counter(status for status, _ in told) == {"delivered": 8 * each}
    await eventually(lambda: len(agent.messages) >= 8 * each)
    outbox = await stored(ada, direction="out")
    assert sorted(id for _, id in told) == sorted(message.id for message in outbox)
    assert [message.id for message in agent.messages] == [message.id for message in outbox]
    assert {message.attempts for message in outbox} == {1}
    for label in range(8):
        bodies = [body for body in agent.bodies if body.startswith(f"{label} ")]
        assert bodies == [f"{label} {number}" for number in range(each)]


def test_a_second_serve_on_one_store_is_refused_and_disturbs_nothing(fleet, vault, tmp_path):
    ada, lin = Outsider("ada").enrol(vault), fleet.peer("lin")
    lin.serve(*lin.recorder())
    ada.post(lin.url, "lin", f"wait {tmp_path}/go", id="m1")
    lin.turns(1)
    identity = vault / "mesh/agents/lin/identity.yaml"
    before = identity.read_text()

    refusal = lin.run("serve", "--port", fleet.peer("lin").port, *lin.recorder(), status=1).stderr
    assert "lin is already being served from this store; stop that process" in refusal
    assert identity.read_text() == before
    (tmp_path / "go").touch()
    ada.post(lin.url, "lin", id="m2")
    assert [(turn["id"], turn["redelivery"]) for turn in lin.turns(2)] == [("m1", "0"), ("m2", "0")]


def test_a_flood_of_bad_signatures_costs_an_honest_peer_nothing(fleet, vault):
    """The forgeries carry the honest peer's name and ids, and outnumber its rate limit."""
    ids = [f"m{number}" for number in range(20)]
    ada, lin = Outsider("ada").enrol(vault), fleet.peer("lin", rate_limit_per_minute=len(ids))
    lin.serve(*lin.recorder())
    forgeries = [Outsider(name).request("lin", "forged", id=id) for id in ids for name in ("ada", "nobody")]
    refusals, over = [], Event()

    def flood():
        for body, headers in forgeries * 50:
            if over.is_set():
                return
            refusals.append(http.post(lin.url, content=body, headers=headers).status_code)

    with ThreadPoolExecutor(8) as threads:
        floods = [threads.submit(flood) for _ in range(8)]
        try:
            answers = []
            for number, id in enumerate(ids, start=1):
                until(lambda number=number: len(refusals) >= 50 * number)
                answers.append(ada.post(lin.url, "lin", "honest", id=id).json()["status"])
            assert not all(each.done() for each in floods)
        finally:
            over.set()
    for each in floods:
        each.result()

    assert answers == ["accepted"] * len(ids)
    assert set(refusals) == {401}
    assert [(turn["id"], turn["body"]) for turn in lin.turns(len(ids))] == [(id, "honest") for id in ids]
    assert len(lin.log()) == len(ids)
    assert 0 < lin.process.output.count("WARNING refused ") < len(refusals) / 10
