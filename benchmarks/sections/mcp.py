"""From starting the MCP server's process to its answer to `initialize`, and to a first `mesh_list`.
The identity and store exist, and one start beforehand warms the caches."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import Bench
from benchmarks.report import Row
from tests.support.processes import Peer

_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


def measure(bench: Bench) -> Iterator[Row]:
    ada, rounds = bench.fleet.peer("ada").init(), bench.size(5, quick=1)
    _, *starts = [_start(ada) for _ in range(1 + rounds)]
    for what, times in zip(("answer", "tool result"), zip(*starts, strict=True), strict=True):
        yield Row(
            f"MCP server, start to first {what} ({rounds} starts)", "ms", statistics.median(times) * 1000
        )


def _start(peer: Peer) -> tuple[float, float]:
    command = [sys.executable, "-m", "diploid_mesh", "mcp", *peer.identity]
    started = time.perf_counter()
    with (
        (peer.fleet.folder / "mcp.log").open("w+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as server,
    ):

        def call(**message: object) -> Any:
            assert server.stdin and server.stdout
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        try:
            call(id=1, method="initialize", params=_HELLO)
            greeted = time.perf_counter()
            call(method="notifications/initialized")
            result = call(id=2, method="tools/call", params={"name": "mesh_list", "arguments": {}})
            listed = time.perf_counter()
            assert not result.get("isError"), result
        except Exception:
            log.seek(0)
            print(log.read())
            raise
    return greeted - started, listed - started
