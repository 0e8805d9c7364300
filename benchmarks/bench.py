"""What a section gets: a scratch fleet, and the ways of measuring that sections share."""

import io
import os
import sqlite3
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.load import BODY, CONNECTIONS
from tests.support import environments
from tests.support.processes import Fleet, Peer, Process

CACHE = environments.ROOT / "bench"
METHOD = f"""Messages have {len(BODY)} bytes of text. Signature checks, fsync and the default log are on.
`max_wakes_per_hour` is 0, so messages are queued for a turn and not held. Load is signed in advance and
comes from a process of its own, on {CONNECTIONS} loopback connections. Every answer must be 202 `accepted`,
and our store must then hold every message. Compared runs alternate; a figure is their median.
The ratio is ours divided by the other."""


@dataclass(frozen=True)
class Bench:
    fleet: Fleet
    quick: bool

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def start(self, module: str, *arguments: object) -> Process:
        """Run a module of this package, and wait until it prints `ready`."""
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        process: Process = self.fleet.start(command, cwd=Path(__file__).parents[1])
        process.says("(?m)^ready$")
        return process


@contextmanager
def opened(folder: Path, *, quick: bool) -> Iterator[Bench]:
    os.environ["HOME"] = str(folder)
    logs = io.StringIO()
    try:
        with redirect_stdout(logs), Fleet(folder, folder / "vault") as fleet:
            yield Bench(fleet, quick)
    except Exception:
        print(logs.getvalue(), file=sys.stderr)
        raise


def alternate(rounds: int, *runs: Callable[[], float]) -> list[float]:
    """The median of each run. They take turns, also at going first, so that noise falls on all alike."""
    results: list[list[float]] = [[] for _ in runs]
    for number in range(rounds):
        for run, found in list(zip(runs, results, strict=True))[:: -1 if number % 2 else 1]:
            found.append(run())
    return [statistics.median(found) for found in results]


def store_path(vault: Path, name: str) -> Path:
    return vault / "state" / name / "store.db"


def query(peer: Peer, sql: str) -> Any:
    with closing(sqlite3.connect(store_path(peer.vault, peer.name))) as connection:
        return connection.execute(sql).fetchone()[0]


def require_stored(peer: Peer, count: int, condition: str) -> None:
    found = query(peer, f"SELECT count(*) FROM messages WHERE {condition}")
    if found != count:
        raise RuntimeError(f"{peer.name} has {found} messages with {condition}, and should have {count}")
