"""One `MeshNode` writes to three handlers, each in a process of its own: one in plain text (`plain: true`),
one sealed, and one sealed and through a `diploid-mesh serve --relay`. One message at a time, in turns. A send
is timed until it returns `delivered`, which through the relay takes the recipient's signed verdict. A message
is timed from that call to the start of the handler."""

import asyncio
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

import uvloop

from benchmarks import load
from benchmarks.bench import Bench, query
from benchmarks.report import Row
from diploid_mesh import MeshNode
from diploid_mesh.directory.vault import Vault

_WARM_UP = 20
# Lets the receiver finish the turn, so that the next measurement meets idle processes.
_REST = 0.005


@dataclass
class _Route:
    recipient: str
    #: By id, when its send began.
    started: dict[str, float] = field(default_factory=dict)
    sends: list[float] = field(default_factory=list)

    def send_ms(self) -> float:
        return median(self.sends) * 1000

    def message_ms(self, bench: Bench) -> float:
        began = json.loads((bench.fleet.folder / self.recipient).read_text())
        return median(began[id] - started for id, started in self.started.items()) * 1000


def measure(bench: Bench) -> Iterator[Row]:
    count, fleet = bench.size(500, quick=30), bench.fleet
    routes = plain, sealed, relayed = _Route("plain"), _Route("sealed"), _Route("relayed")
    hub, vault = fleet.peer("hub").serve("--relay"), Vault(fleet.vault)
    for name, fields in (("plain", {"plain": "true"}), ("relayed", {"via": hub.name})):
        fleet.peer(name).init()
        identity = vault.get(name)
        assert identity
        vault.save(name, identity.key, replace_key=False, **fields)
    handlers = [
        bench.start("handler", fleet.vault, route.recipient, _WARM_UP + count, fleet.folder / route.recipient)
        for route in routes
    ]
    hub.process.wait_for(lambda: query(hub, "SELECT count(*) FROM facts WHERE topic = 'card'"))

    uvloop.run(_send(bench, routes, _WARM_UP + count))
    for handler in handlers:
        handler.popen.wait(60)
    if query(hub, "SELECT seq FROM sqlite_sequence WHERE name = 'packets'") < count:
        raise RuntimeError("the relayed messages did not pass the relay")
    if query(fleet.peer("ada"), "SELECT count(*) FROM facts WHERE topic = 'card'") != 2:
        raise RuntimeError("the sender should have sealed to two of the three")

    p50 = f"p50 ({count} messages)"
    yield Row(f"A sealed send, {p50}", "ms", sealed.send_ms(), "plain text", plain.send_ms(), at_most=1.2)
    ours, direct = relayed.message_ms(bench), sealed.message_ms(bench)
    yield Row(f"A relayed message to its handler, {p50}", "ms", ours, "direct", direct, at_most=3)
    ours, direct = relayed.send_ms(), sealed.send_ms()
    yield Row(f"A relayed send until `delivered`, {p50}", "ms", ours, "direct", direct, at_most=3)


async def _send(bench: Bench, routes: tuple[_Route, ...], count: int) -> None:
    async with MeshNode("ada", vault=bench.fleet.vault) as ada:
        for number in range(count):
            first = number % len(routes)
            for route in routes[first:] + routes[:first]:
                started = time.time()
                result = await ada.send(route.recipient, load.BODY, reply="no")
                took = time.time() - started
                assert result.status == "delivered", result
                if number >= _WARM_UP:
                    route.started[result.id] = started
                    route.sends.append(took)
                await asyncio.sleep(_REST)
