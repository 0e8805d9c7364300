"""Metrics, and the space that a store takes."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from diploid_mesh import __version__
from diploid_mesh.mail import lifecycle, retention
from tests.support.nodes import Scripted, stored
from tests.support.outsider import Outsider, http
from tests.support.waiting import eventually


@pytest.mark.both_databases
async def test_metrics_show_turns_waiting_and_the_version_and_drop_removed_peers(nodes, vault):
    go = asyncio.Event()

    async def wait(turn, message):
        await go.wait()

    host = Scripted(wait)
    ada, lin = (
        Outsider("ada").enrol(vault),
        await nodes.open("lin", host=host, listen=True, token="s3cret-token"),
    )

    async def measure():
        url = lin.own.url.replace("/mesh/receive", "/metrics")
        reply = await asyncio.to_thread(http.get, url, headers={"Authorization": "Bearer s3cret-token"})
        families = text_string_to_metric_families(reply.text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    await ada.tell(lin), await ada.tell(lin)
    await eventually(lambda: host.messages)
    await lin.store.write(lambda tx: tx.run("UPDATE messages SET queued_at = queued_at - 500"))
    await lin.store.write(lambda tx: tx.run("UPDATE turns SET started_at = started_at - 400"))
    found = await measure()
    assert (found["mesh_running_turns",], found["mesh_build_info", __version__]) == (1, 1)
    assert found["mesh_oldest_waiting_seconds", "inbox"] >= 500
    assert found["mesh_oldest_waiting_seconds", "outbox"] == 0
    assert found["mesh_messages_received_total", "ada"] == 2

    async def both_are_done():
        return len(await stored(lin, status="done")) == 2

    go.set()
    await eventually(both_are_done)
    lin.own.vault.remove("ada")
    found = await measure()
    assert (found["mesh_running_turns",], found["mesh_oldest_waiting_seconds", "inbox"]) == (0, 0)
    assert [found["mesh_turn_seconds_bucket", bound] for bound in ("300.0", "900.0", "+Inf")] == [1, 2, 2]
    assert found["mesh_turn_seconds_sum",] >= 400
    assert not any("ada" in key for key in found)


@pytest.mark.parametrize("is_old", [False, True])
async def test_a_pruned_store_gives_its_space_back(nodes, vault, is_old):
    ada, lin, path = Outsider("ada").enrol(vault), await nodes.open("lin"), vault / "state/lin/store.db"
    for _ in range(10):
        await ada.tell(lin, "x" * 500_000)
    for message in (await stored(lin))[:-1]:
        await lin.store.write(lifecycle.apply, message, "read")
    await nodes.close(lin)
    if is_old:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
            assert connection.execute("PRAGMA auto_vacuum").fetchall() == [(0,)]
    assert path.stat().st_size > 5_000_000

    lin = await nodes.open("lin")
    await retention.prune(lin.store, 30, now=time.time() + 31 * retention.DAY)
    assert path.stat().st_size < 1_000_000
    assert [len(message.body) for message in await stored(lin)] == [500_000]
