"""One peer's backlog is stored first, and then worked off in order: an inbox by a
Python handler that does nothing, an outbox to a second `diploid-mesh serve`, directly and through a proxy
that delays each way. Timed from the first message to the last, in one run."""

import json
import time
from collections.abc import Iterator

import uvloop

from benchmarks import load
from benchmarks.bench import Bench, query, require_stored
from benchmarks.report import Row
from diploid_mesh import settings
from diploid_mesh.mail.drafts import Caller, Draft
from diploid_mesh.runtime import open_node
from tests.support.outsider import Outsider
from tests.support.processes import Peer, free_port


def measure(bench: Bench) -> Iterator[Row]:
    count = bench.size(3000, quick=100)
    yield Row(f"One peer's inbox drains ({count:,} messages)", "/s", _inbox(bench, count))
    yield Row(f"One peer's outbox drains ({count:,} messages)", "/s", _outbox(bench, count, 0), at_least=2000)
    yield Row("The same, with a round trip of 50 ms", "/s", _outbox(bench, count, 50), at_least=500)


def _inbox(bench: Bench, count: int) -> float:
    reader, record = bench.fleet.peer("reader").serve(), bench.fleet.folder / "began.json"
    load.rate(reader.port, [Outsider("writer").enrol(reader.vault)], reader.name, count)
    reader.process.stop()
    bench.start("handler", reader.vault, reader.name, count, record).popen.wait(300)
    require_stored(reader, count, "status = 'done'")
    began: list[float] = list(json.loads(record.read_text()).values())
    return (count - 1) / (max(began) - min(began))


def _outbox(bench: Bench, count: int, round_trip_ms: int) -> float:
    ada, bob = bench.fleet.peer(f"ada{round_trip_ms}").init(), bench.fleet.peer(f"bob{round_trip_ms}")
    port = bob.port
    if round_trip_ms:
        port = free_port()
        bench.start("delay", port, bob.port, round_trip_ms / 2000)
    bob.serve("--url", f"http://127.0.0.1:{port}")
    uvloop.run(_queue(ada, bob.name, count))
    require_stored(ada, count, "status = 'queued'")
    ada.serve()
    deadline = time.monotonic() + 300
    while query(ada, "SELECT sum(queued) FROM peers") and time.monotonic() < deadline:
        time.sleep(0.25)
    require_stored(ada, count, "status = 'delivered'")
    require_stored(bob, count, "status = 'pending'")
    return (count - 1) / float(query(bob, "SELECT max(created_at) - min(created_at) FROM messages"))


async def _queue(peer: Peer, to: str, count: int) -> None:
    draft = Draft(to, load.BODY, reply="no")
    async with open_node(settings.load({"agent_name": peer.name, "vault_path": peer.vault})) as node:
        await node.store.write(lambda tx: [node.outbound.queue(tx, draft, Caller()) for _ in range(count)])
