"""A proxy that loses, delays and refuses requests. With several backends it is also the load balancer."""

import asyncio
import json
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress

from tests.chaos import script

#: The peers' `delivery_timeout`.
TIMEOUT = 1.0
#: Each fault's share of the requests. One that is `late` arrives after its sender has tried again.
FAULTS = {"dropped request": 0.02, "dropped response": 0.03, "5xx": 0.02, "delayed": 0.03, "late": 0.002}


async def read_http(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


def fields_of(body):
    """Empty for the bytes of a file."""
    with suppress(ValueError):
        fields = json.loads(body)
        if isinstance(fields, dict):
            return fields
    return {}


class Proxy:
    def __init__(self, seed):
        self.seed = seed
        self.faults = Counter()
        #: How often a receiver said each of these about each id, whether or not the sender heard it.
        self.answers = {"accepted": Counter(), "duplicate": Counter()}
        #: By id, for all but answers: when the first try that got through was passed on.
        self.arrived = {}
        #: By id: each word of progress that its recipient has sent, whether or not it got through.
        self.reported = defaultdict(set)
        self.frames = Counter()
        self._tries = Counter()
        self._servers = []

    async def front(self, ports):
        """The URL that leads to these loopback ports."""

        async def serve(reader, writer):
            with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
                while response := await self._handle(*await read_http(reader), ports):
                    writer.write(response)

        self._servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        return f"http://127.0.0.1:{self._servers[-1].sockets[0].getsockname()[1]}/mesh/receive"

    def close(self):
        for server in self._servers:
            server.close()

    async def _handle(self, head, body, ports):
        fields = fields_of(body)
        if "text" in fields:
            # By the text, since ids are random: under one seed, a message meets the same faults in every run.
            text = fields["text"].partition(" ")[2]
        else:
            text = fields.get("kind", "file")
            self.frames[text] += 1
        if text == "progress":
            for id, word in fields["reports"].items():
                self.reported[id].add(word)
        self._tries[text] += 1
        chance = random.Random(f"{self.seed} {text} {self._tries[text]}")
        (fault,) = chance.choices([*FAULTS, None], [*FAULTS.values(), 1 - sum(FAULTS.values())])
        self.faults[fault] += 1
        if fault == "dropped request":
            return None
        if fault == "5xx":
            return b"HTTP/1.1 %d Fault\r\ncontent-length: 0\r\n\r\n" % chance.choice([500, 502, 503, 504])
        if fault in ("delayed", "late"):
            await asyncio.sleep(1.5 * TIMEOUT if fault == "late" else chance.uniform(0, 0.1))
        passed_on_at = time.monotonic()
        reply = await self._forward(head + body, chance.sample(ports, len(ports)))
        if reply is None:
            return None
        if "text" in fields and reply[0].startswith(b"HTTP/1.1 202"):
            receipt = json.loads(reply[1])
            self.answers[receipt["status"]][receipt["delivery_id"]] += 1
            self.reported[receipt["delivery_id"]].add(receipt.get("progress"))
            if script.kind(text) != "reply":
                self.arrived.setdefault(receipt["delivery_id"], passed_on_at)
        return None if fault == "dropped response" else b"".join(reply)

    async def _forward(self, request, ports):
        for port in ports:
            try:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:
                continue
            with closing(writer):
                writer.write(request)
                return await read_http(reader)
        return None
