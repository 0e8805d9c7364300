"""The resident set of `diploid-mesh serve`: idle, and as one sender floods it. Flat means that it grows
by at most 5% from a fifth of the messages to all of them."""

from collections.abc import Iterator

import psutil

from benchmarks import load
from benchmarks.bench import Bench, require_stored
from benchmarks.report import Row
from tests.support.outsider import Outsider


def measure(bench: Bench) -> Iterator[Row]:
    step, sender = bench.size(20_000, quick=200), Outsider("bob").enrol(bench.fleet.vault)
    ada = bench.fleet.peer("ada").serve()
    process = psutil.Process(ada.process.popen.pid)
    yield Row("Resident memory, idle", "MB", process.memory_info().rss / 1e6, at_most=120)
    sizes = []
    for _ in range(5):
        load.rate(ada.port, [sender], "ada", step)
        sizes.append(process.memory_info().rss / 1e6)
    require_stored(ada, 5 * step, "status = 'pending'")
    yield Row(f"Resident memory after {5 * step:,} messages", "MB", sizes[-1], at_most=120)
    yield Row("The same, flat", "MB", sizes[-1], f"after {step:,}", sizes[0], at_most=1.05)
