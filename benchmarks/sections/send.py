"""From calling `MeshNode.send` to the start of the handler in another process, which takes an fsync on each
side. Beside it: signing and one POST to the bare route, until its answer, with httpcore (the layer under
our HTTP client) on a kept connection. One message at a time, in turns."""

import asyncio
import json
import time
from collections.abc import Iterator

import httpcore
import uvloop

from benchmarks import load
from benchmarks.bench import Bench
from benchmarks.report import Row, percentile
from diploid_mesh import MeshNode
from tests.support.outsider import Outsider
from tests.support.processes import free_port

_WARM_UP = 20
# Lets the receiver finish the turn, so that the next measurement meets idle processes.
_REST = 0.005


def measure(bench: Bench) -> Iterator[Row]:
    count = bench.size(500, quick=30)
    ours, bare = uvloop.run(_delays(bench, _WARM_UP + count))
    for percent, target in ((50, 4), (99, None)):
        yield Row(
            f"`send` to the receiver's handler, p{percent} ({count} messages)",
            "ms",
            percentile(ours[_WARM_UP:], percent) * 1000,
            "one signed POST to the bare route",
            percentile(bare[_WARM_UP:], percent) * 1000,
            at_most=target,
        )


async def _delays(bench: Bench, count: int) -> tuple[list[float], list[float]]:
    vault, record = bench.fleet.vault, bench.fleet.folder / "began.json"
    poster, port = Outsider("poster"), free_port()
    bench.start("bare", port, poster.name, poster.public_pem)
    receiver = bench.start("handler", vault, "bob", count, record)
    sent, bare = {}, []
    async with MeshNode("ada", vault=vault) as ada, httpcore.AsyncConnectionPool() as pool:
        for _ in range(count):
            started = time.time()
            body, headers = poster.request("bob", load.BODY)
            url = f"http://127.0.0.1:{port}/mesh/receive"
            response = await pool.request("POST", url, headers=headers, content=body)
            bare.append(time.time() - started)
            load.require_accepted(response.status, response.content)
            await asyncio.sleep(_REST)

            started = time.time()
            result = await ada.send("bob", load.BODY, reply="no")
            assert result.status == "delivered", result
            sent[result.id] = started
            await asyncio.sleep(_REST)
    receiver.popen.wait(60)
    began = json.loads(record.read_text())
    return [began[id] - started for id, started in sent.items()], bare
