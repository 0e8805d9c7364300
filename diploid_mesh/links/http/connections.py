"""Bounds on what strangers can make our server hold. uvicorn limits neither a header's size nor its time.

When room runs out, the request that has been arriving the longest goes, so slow clients cannot
lock a quick one out.
"""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
#: With chunk framing and trailers, which no limit on the body sees.
MAX_REQUEST_BYTES = 8 * 1024 * 1024
MAX_TOTAL_BYTES = 64 * 1024 * 1024
MAX_CONNECTIONS = 512
HEAD_SECONDS = 15.0


class Pool:
    """The connections that owe us a request or are owed an answer, oldest first, with the bytes of each."""

    def __init__(self) -> None:
        self._held: dict[BoundedProtocol, int] = {}
        self._total = 0

    def hold(self, connection: "BoundedProtocol", size: int) -> None:
        self._held[connection] = held = self._held.get(connection, 0) + size
        self._total += size
        if held > MAX_REQUEST_BYTES:
            self.drop(connection)
        while self._total > MAX_TOTAL_BYTES or len(self._held) > MAX_CONNECTIONS:
            self.drop(next(iter(self._held)))

    def size(self, connection: "BoundedProtocol") -> int:
        return self._held.get(connection, 0)

    def release(self, connection: "BoundedProtocol") -> None:
        self._total -= self._held.pop(connection, 0)

    def drop(self, connection: "BoundedProtocol") -> None:
        self.release(connection)
        connection.transport.abort()

    async def drop_slow_ones(self) -> None:
        while True:
            await asyncio.sleep(HEAD_SECONDS / 5)
            cutoff = time.monotonic() - HEAD_SECONDS
            for connection in [c for c in self._held if c.head_since and c.head_since < cutoff]:
                self.drop(connection)

    def protocol(self) -> type[asyncio.Protocol]:
        return type("BoundedProtocol", (BoundedProtocol,), {"pool": self})


class BoundedProtocol(HttpToolsProtocol):
    pool: Pool
    #: Since when we have been waiting for the rest of a request's head.
    head_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.head_since = time.monotonic()
        self.pool.hold(self, 0)

    def data_received(self, data: bytes) -> None:
        if self.head_since is None and self.cycle.response_complete:
            self.head_since = time.monotonic()  # Also covers a body that trickles in after our answer.
        super().data_received(data)
        self.pool.hold(self, len(data))
        if self.head_since and self.pool.size(self) > MAX_HEAD_BYTES:
            self.pool.drop(self)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.head_since = None

    def on_response_complete(self) -> None:
        self.pool.release(self)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pool.release(self)
        super().connection_lost(exc)
