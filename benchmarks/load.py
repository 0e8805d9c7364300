"""The load generator. As a process it reads requests from stdin, and prints the seconds that they took."""

import asyncio
import json
import pickle
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import uvloop

if TYPE_CHECKING:
    from tests.support.outsider import Outsider

BODY = "x" * 500
CONNECTIONS = 32
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def signed(sender: "Outsider", to: str) -> bytes:
    return request(*sender.request(to, BODY, id=uuid.uuid4()))


def request(body: bytes, signature: dict[str, str]) -> bytes:
    headers = signature | {
        "host": "127.0.0.1",
        "content-type": "application/json",
        "content-length": len(body),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return b"POST /mesh/receive HTTP/1.1\r\n%b\r\n%b" % (head.encode(), body)


def rate(port: int, senders: Sequence["Outsider"], to: str, count: int, *, pardoned: int = 0) -> float:
    """Accepted messages a second. An answer with the status `pardoned` counts as one."""
    requests = [signed(senders[number % len(senders)], to) for number in range(count)]
    command = [sys.executable, "-P", __file__, str(port), str(pardoned)]
    return count / float(subprocess.check_output(command, input=pickle.dumps(requests), timeout=600))


def require_accepted(status: int, body: bytes) -> None:
    if status != 202 or json.loads(body)["status"] != "accepted":
        raise RuntimeError(f"a message was not accepted: {status} {body!r}")


async def response(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    (length,) = _LENGTH.findall(head)
    return int(head[9:12]), await reader.readexactly(int(length))


async def post_each(port: int, requests: Iterator[bytes], pardoned: int = 0) -> float:
    """Post on one connection. Returns the time of the last answer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for one in requests:
        writer.write(one)
        status, body = await response(reader)
        if status != pardoned:
            require_accepted(status, body)
    answered = time.time()
    writer.close()
    return answered


async def _flood(port: int, pardoned: int, requests: Iterator[bytes]) -> float:
    started = time.time()
    return (
        max(await asyncio.gather(*(post_each(port, requests, pardoned) for _ in range(CONNECTIONS))))
        - started
    )


if __name__ == "__main__":
    print(uvloop.run(_flood(int(sys.argv[1]), int(sys.argv[2]), iter(pickle.load(sys.stdin.buffer)))))
