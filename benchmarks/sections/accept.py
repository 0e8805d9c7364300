"""One sender floods `diploid-mesh serve`, which has no agent, and the bare route: an ordinary FastAPI
route on the same uvicorn configuration and event loop, which verifies the signature and stores nothing."""

from collections.abc import Iterator
from functools import partial

from benchmarks import load
from benchmarks.bench import Bench, alternate, require_stored
from benchmarks.report import Row
from tests.support.outsider import Outsider
from tests.support.processes import free_port

_WARM_UP = 200


def measure(bench: Bench) -> Iterator[Row]:
    count, rounds = bench.size(4000, quick=300), bench.size(5, quick=1)
    sender, bare_port = Outsider("bob").enrol(bench.fleet.vault), free_port()
    ada = bench.fleet.peer("ada").launch()
    bench.start("bare", bare_port, sender.name, sender.public_pem)
    floods = [partial(load.rate, port, [sender], "ada") for port in (ada.ready().port, bare_port)]
    for flood in floods:
        flood(_WARM_UP)
    ours, bare = alternate(rounds, *(partial(flood, count) for flood in floods))
    require_stored(ada, _WARM_UP + rounds * count, "status = 'pending'")
    yield Row(
        f"Accepted, standalone ({rounds} runs of {count:,})", "/s", ours, "bare route", bare, at_least=0.6
    )
