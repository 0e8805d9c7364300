"""A proxy that loses, delays and refuses requests. With several backends it is also the load balancer."""

import asyncio
import json
import random
import re
from collections import Counter
from contextlib import closing, suppress

#: The peers' `delivery_timeout`.
TIMEOUT = 1.0
#: Each fault's share of the requests. One that is `late` arrives after its sender has tried again.
FAULTS = {"dropped request": 0.02, "dropped response": 0.03, "5xx": 0.02, "delayed": 0.03, "late": 0.002}


async def read_http(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return head, await reader.readexactly(int(length[1]))


class Proxy:
    def __init__(self, seed):
        self.seed = seed
        self.faults = Counter()
        #: How often a receiver said each of these about each id, whether or not the sender heard it.
        self.answers = {"accepted": Counter(), "duplicate": Counter()}
        self.arrived = set()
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
        # By the text, since ids are random: under one seed, a message meets the same faults in every run.
        text = json.loads(body)["text"].partition(" ")[2]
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
        response = await self._forward(head + body, chance.sample(ports, len(ports)))
        return None if fault == "dropped response" else response

    async def _forward(self, request, ports):
        for port in ports:
            try:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:
                continue
            with closing(writer):
                writer.write(request)
                head, body = await read_http(reader)
            if head.startswith(b"HTTP/1.1 202"):
                answer = json.loads(body)
                self.answers[answer["status"]][answer["delivery_id"]] += 1
                self.arrived.add(answer["delivery_id"])
            return head + body
        return None
