"""From starting the MCP server's process to its list of tools, in turns with a process that only imports the
SDK's server and says so. The identity and store exist, and one start beforehand warms the caches."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.bench import Bench, alternate
from benchmarks.report import Row
from tests.support.processes import Peer

_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


def measure(bench: Bench) -> Iterator[Row]:
    ada = bench.fleet.peer("ada").init()
    _start(ada)
    ours, sdk = alternate(bench.size(11, quick=1), partial(_start, ada), _import_sdk)
    yield Row(
        "MCP server, start to its tool list", "ms", ours * 1000, "importing the SDK", sdk * 1000, at_most=1.25
    )


def _import_sdk() -> float:
    command = [sys.executable, "-c", "from mcp.server import MCPServer; print(flush=True)"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        return time.perf_counter() - started


def _start(peer: Peer) -> float:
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
            call(method="notifications/initialized")
            result = call(id=2, method="tools/list")
            listed = time.perf_counter()
            assert result["tools"], result
        except Exception:
            log.seek(0)
            print(log.read())
            raise
    return listed - started
