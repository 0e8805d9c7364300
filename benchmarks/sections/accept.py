"""One sender floods `diploid-mesh serve`, which has no agent, and the bare route: an ordinary FastAPI
route on the same uvicorn configuration and event loop, which verifies the signature and stores nothing.
Each gets five runs of 4,000.
For the slow disk, a preloaded library (built with `cc`) adds 5 ms to each of our syncs. What 32 connections
then allow is the bare route waiting 5 ms before each answer."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import load
from benchmarks.bench import Bench, alternate, require_stored
from benchmarks.report import Row
from tests.support.outsider import Outsider
from tests.support.processes import Peer, free_port

_WARM_UP = 200
_SLOW_FSYNC = Path(__file__).parents[1] / "slow_fsync.c"


def measure(bench: Bench) -> Iterator[Row]:
    sender = Outsider("bob").enrol(bench.fleet.vault)
    ours, bare = _rates(bench, sender, bench.fleet.peer("ada"), 0)
    yield Row("Accepted, standalone", "/s", ours, "bare route", bare, at_least=0.75)

    library, slowed = bench.fleet.folder / "slow_fsync.so", bench.fleet.peer("lin")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, _SLOW_FSYNC], check=True)
    slowed.env["LD_PRELOAD"] = str(library)
    ours, bare = _rates(bench, sender, slowed, 0.005)
    yield Row("The same, each fsync 5 ms slower", "/s", ours, "bare route, waiting 5 ms", bare, at_least=0.8)


def _rates(bench: Bench, sender: Outsider, peer: Peer, wait: float) -> list[float]:
    count, rounds, bare_port = bench.size(4000, quick=300), bench.size(5, quick=1), free_port()
    peer.launch()
    bench.start("bare", bare_port, sender.name, sender.public_pem, wait)
    floods = [partial(load.rate, port, [sender], peer.name) for port in (peer.ready().port, bare_port)]
    for flood in floods:
        flood(_WARM_UP)
    rates = alternate(rounds, *(partial(flood, count) for flood in floods))
    require_stored(peer, _WARM_UP + rounds * count, "status = 'pending'")
    return rates
