"""Write transactions of a peer with shared memory on and one memory partner, on SQLite. Its memory does not
change. It is idle for 10 s. Then it gets 100 messages, and a command sends 100 in its name, one every 50 ms.
A transaction is empty if SQLite counts no changed row in it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvloop

from benchmarks.bench import Bench
from benchmarks.report import Row
from diploid_mesh import MeshNode, settings
from diploid_mesh.actions import sending
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.runtime import open_peer
from diploid_mesh.store.database import Tx
from diploid_mesh.store.store import Store
from tests.support.processes import free_port
from tests.support.waiting import eventually

_PAUSE_SECONDS = 0.05


@dataclass
class Writes:
    total: int = 0
    empty: int = 0


@contextmanager
def counted_writes(store: Store) -> Iterator[Writes]:
    writes, writing = Writes(), store.database.writing

    @contextmanager
    def counting() -> Iterator[Tx]:
        with writing() as tx:
            before = tx.value("SELECT total_changes()")
            yield tx
            writes.total += 1
            writes.empty += tx.value("SELECT total_changes()") == before

    store.database.writing = counting
    try:
        yield writes
    finally:
        del store.database.writing


def measure(bench: Bench) -> Iterator[Row]:
    idle, busy = uvloop.run(_watch(bench, bench.size(10, quick=1)))
    yield Row("Write transactions of an idle peer, memory on", "in all", idle.total, at_most=0)
    yield Row("The same while mail flows, those that change nothing", "in all", busy.empty, at_most=0)
    yield Row("The same, those that change something", "in all", busy.total - busy.empty)


async def _watch(bench: Bench, seconds: int) -> tuple[Writes, Writes]:
    given = {"vault_path": bench.fleet.vault, "memory": {"enabled": True}}
    async with (
        MeshNode("ada", port=free_port(), **given) as ada,
        MeshNode("lin", port=free_port(), **given) as lin,
        open_peer(settings.load({"agent_name": "ada", **given})) as command,
    ):
        await ada.remember("Token refresh races with logout")
        await eventually(lambda: lin.recall("token"))
        await asyncio.sleep(min(seconds, 3))  # The greetings settle.
        with counted_writes(ada._node.store) as idle:
            await asyncio.sleep(seconds)
        with counted_writes(ada._node.store) as busy:
            for _ in range(round(seconds / _PAUSE_SECONDS / 2)):
                await lin.send("ada", "news", reply="no")
                await asyncio.sleep(_PAUSE_SECONDS)
                await sending.send(command, Draft("lin", "news", reply="no"), Caller())
                await asyncio.sleep(_PAUSE_SECONDS)
    return idle, busy
